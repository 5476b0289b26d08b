// Sorts 2 * get_local_size(0) keys, a power of two, in one group.
kernel void bitonic_sort(global int *keys, local int *tile) {
    uint lane = get_local_id(0), pairs = get_local_size(0);
    tile[lane] = keys[lane];
    tile[lane + pairs] = keys[lane + pairs];
    for (uint run = 1; run <= pairs; run *= 2) {
        for (uint step = run; step > 0; step /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            uint low = 2 * lane - lane % step;
            int a = tile[low], b = tile[low + step];
            bool ascending = (lane & run) == 0;
            tile[low] = ascending ? min(a, b) : max(a, b);
            tile[low + step] = ascending ? max(a, b) : min(a, b);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    keys[lane] = tile[lane];
    keys[lane + pairs] = tile[lane + pairs];
}
