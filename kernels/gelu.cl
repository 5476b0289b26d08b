// OpenCL C has no bfloat16, so it is the upper half of a float.
kernel void gelu(global const ushort *in, global ushort *out) {
    size_t i = get_global_id(0);
    float x = as_float((uint)in[i] << 16);
    uint bits = as_uint(0.5f * x * erfc(-x * 0.70710678f));
    out[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
