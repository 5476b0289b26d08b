// In fixed point with 24 bits of fraction, so that every device counts alike.
__global__ void mandelbrot(unsigned short *steps, int2 corner, int pitch, int most) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y, count = 0;
    long long cx = corner.x + column * pitch, cy = corner.y + row * pitch, x = 0, y = 0;
    for (; count < most && x * x + y * y <= 4LL << 48; count++) {
        long long next = ((x * x - y * y) >> 24) + cx;
        y = (2 * x * y >> 24) + cy;
        x = next;
    }
    steps[row * gridDim.x * blockDim.x + column] = count;
}
