// In fixed point with 24 bits of fraction, so that every device counts alike.
kernel void mandelbrot(global ushort *steps, int2 corner, int pitch, int most) {
    int column = get_global_id(0), row = get_global_id(1), count = 0;
    long cx = corner.x + column * pitch, cy = corner.y + row * pitch, x = 0, y = 0;
    for (; count < most && x * x + y * y <= 4L << 48; count++) {
        long next = ((x * x - y * y) >> 24) + cx;
        y = (2 * x * y >> 24) + cy;
        x = next;
    }
    steps[row * get_global_size(0) + column] = count;
}
