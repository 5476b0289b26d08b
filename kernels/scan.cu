#define GROUP 128

// An inclusive scan within each block, which also leaves each block's total.
__global__ void scan_groups(const int *in, int *out, int *totals, unsigned n) {
    __shared__ int sums[GROUP];
    unsigned lane = threadIdx.x, i = blockIdx.x * GROUP + lane;
    sums[lane] = i < n ? in[i] : 0;
    for (unsigned step = 1; step < GROUP; step *= 2) {
        __syncthreads();
        int earlier = lane >= step ? sums[lane - step] : 0;
        __syncthreads();
        sums[lane] += earlier;
    }
    if (i < n) out[i] = sums[lane];
    if (lane == GROUP - 1) totals[blockIdx.x] = sums[lane];
}

__global__ void add_earlier_groups(int *out, const int *totals, unsigned n) {
    unsigned i = blockIdx.x * GROUP + threadIdx.x;
    if (i >= n) return;
    for (unsigned group = 0; group < i / GROUP; group++) out[i] += totals[group];
}
