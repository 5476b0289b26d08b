// The five-point stencil, with the edges repeated.
__global__ void laplacian(const float *in, float *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    float across = in[y * width + max(x - 1, 0)] + in[y * width + min(x + 1, width - 1)];
    float down = in[max(y - 1, 0) * width + x] + in[min(y + 1, height - 1) * width + x];
    out[y * width + x] = across + down - 4 * in[y * width + x];
}
