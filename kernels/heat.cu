// One explicit step of the heat equation on a ring.
__global__ void heat(const float *from, float *to, float rate, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i] + rate * (from[(i + n - 1) % n] - 2 * from[i] + from[(i + 1) % n]);
}
