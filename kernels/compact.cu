// Keeps the positive values, in whatever order the atomics give.
__global__ void compact(const float *in, float *out, unsigned *count) {
    float value = in[blockIdx.x * blockDim.x + threadIdx.x];
    if (value > 0) out[atomicAdd(count, 1)] = value;
}
