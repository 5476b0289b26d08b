// A group of 256 counts into local bins, and then adds those to the result.
kernel void histogram(global const uchar *in, global uint *bins, uint n) {
    local uint counts[256];
    uint lane = get_local_id(0);
    counts[lane] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&counts[in[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[lane], counts[lane]);
}
