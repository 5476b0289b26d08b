// Sorts 2 * blockDim.x keys, a power of two, in one block.
__global__ void bitonic_sort(int *keys) {
    extern __shared__ int tile[];
    unsigned lane = threadIdx.x, pairs = blockDim.x;
    tile[lane] = keys[lane];
    tile[lane + pairs] = keys[lane + pairs];
    for (unsigned run = 1; run <= pairs; run *= 2) {
        for (unsigned step = run; step > 0; step /= 2) {
            __syncthreads();
            unsigned low = 2 * lane - lane % step;
            int a = tile[low], b = tile[low + step];
            bool ascending = (lane & run) == 0;
            tile[low] = ascending ? min(a, b) : max(a, b);
            tile[low + step] = ascending ? max(a, b) : min(a, b);
        }
    }
    __syncthreads();
    keys[lane] = tile[lane];
    keys[lane + pairs] = tile[lane + pairs];
}
