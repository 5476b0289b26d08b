#define GROUP 128

// An inclusive scan within each group, which also leaves each group's total.
kernel void scan_groups(global const int *in, global int *out, global int *totals, uint n) {
    local int sums[GROUP];
    uint i = get_global_id(0), lane = get_local_id(0);
    sums[lane] = i < n ? in[i] : 0;
    for (uint step = 1; step < GROUP; step *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        int earlier = lane >= step ? sums[lane - step] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[lane] += earlier;
    }
    if (i < n) out[i] = sums[lane];
    if (lane == GROUP - 1) totals[get_group_id(0)] = sums[lane];
}

kernel void add_earlier_groups(global int *out, global const int *totals, uint n) {
    uint i = get_global_id(0);
    if (i >= n) return;
    for (uint group = 0; group < i / GROUP; group++) out[i] += totals[group];
}
