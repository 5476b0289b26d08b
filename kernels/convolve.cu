// A correlation with a square filter, with zeros beyond the edges.
__global__ void convolve(const float *in, const float *filter, float *out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int dy = -RADIUS; dy <= RADIUS; dy++) {
        for (int dx = -RADIUS; dx <= RADIUS; dx++) {
            bool inside = x + dx >= 0 && x + dx < width && y + dy >= 0 && y + dy < height;
            if (inside) sum += in[(y + dy) * width + x + dx] * filter[(dy + RADIUS) * (2 * RADIUS + 1) + dx + RADIUS];
        }
    }
    out[y * width + x] = sum;
}
