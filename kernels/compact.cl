// Keeps the positive values, in whatever order the atomics give.
kernel void compact(global const float *in, global float *out, global uint *count) {
    float value = in[get_global_id(0)];
    if (value > 0) out[atomic_inc(count)] = value;
}
