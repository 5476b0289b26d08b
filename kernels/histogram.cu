// A block of 256 counts into shared bins, and then adds those to the result.
__global__ void histogram(const unsigned char *in, unsigned *bins, unsigned n) {
    __shared__ unsigned counts[256];
    unsigned lane = threadIdx.x;
    counts[lane] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * 256 + lane; i < n; i += gridDim.x * 256) atomicAdd(&counts[in[i]], 1);
    __syncthreads();
    atomicAdd(&bins[lane], counts[lane]);
}
