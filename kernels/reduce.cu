// Each block leaves one partial sum. The block size is a power of two.
__global__ void reduce(const T *in, T *out, unsigned n) {
    extern __shared__ T partial[];
    unsigned lane = threadIdx.x;
    T sum = 0;
    for (size_t i = blockIdx.x * blockDim.x + lane; i < n; i += gridDim.x * blockDim.x) sum += in[i];
    partial[lane] = sum;
    for (unsigned step = blockDim.x / 2; step > 0; step /= 2) {
        __syncthreads();
        if (lane < step) partial[lane] += partial[lane + step];
    }
    if (lane == 0) out[blockIdx.x] = partial[0];
}
