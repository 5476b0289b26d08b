// The size of the gradient of an 8-bit image.
__global__ void sobel(cudaTextureObject_t in, cudaSurfaceObject_t out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float across = 0, down = 0;
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) {
            float value = tex2D<float>(in, x + dx + 0.5f, y + dy + 0.5f);
            across += dx * (2 - dy * dy) * value;
            down += dy * (2 - dx * dx) * value;
        }
    }
    surf2Dwrite(hypotf(across, down), out, x * sizeof(float), y);
}
