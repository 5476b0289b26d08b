// A correlation with a square filter, with zeros beyond the edges.
kernel void convolve(global const float *in, constant float *filter, global float *out, int width, int height) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int dy = -RADIUS; dy <= RADIUS; dy++) {
        for (int dx = -RADIUS; dx <= RADIUS; dx++) {
            bool inside = x + dx >= 0 && x + dx < width && y + dy >= 0 && y + dy < height;
            if (inside) sum += in[(y + dy) * width + x + dx] * filter[(dy + RADIUS) * (2 * RADIUS + 1) + dx + RADIUS];
        }
    }
    out[y * width + x] = sum;
}
