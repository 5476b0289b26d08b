// One explicit step of the heat equation on a ring.
kernel void heat(global const float *from, global float *to, float rate, uint n) {
    uint i = get_global_id(0);
    to[i] = from[i] + rate * (from[(i + n - 1) % n] - 2 * from[i] + from[(i + 1) % n]);
}
