// Each group leaves one partial sum. The group size is a power of two.
kernel void reduce(global const T *in, global T *out, uint n, local T *partial) {
    uint lane = get_local_id(0);
    T sum = 0;
    for (size_t i = get_global_id(0); i < n; i += get_global_size(0)) sum += in[i];
    partial[lane] = sum;
    for (uint step = get_local_size(0) / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < step) partial[lane] += partial[lane + step];
    }
    if (lane == 0) out[get_group_id(0)] = partial[0];
}
