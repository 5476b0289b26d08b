// The size of the gradient of an 8-bit image.
kernel void sobel(read_only image2d_t in, sampler_t sampler, write_only image2d_t out) {
    int x = get_global_id(0), y = get_global_id(1);
    float across = 0, down = 0;
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) {
            float value = read_imagef(in, sampler, (int2)(x + dx, y + dy)).x;
            across += dx * (2 - dy * dy) * value;
            down += dy * (2 - dx * dx) * value;
        }
    }
    write_imagef(out, (int2)(x, y), (float4)(hypot(across, down)));
}
