// The indices of the K greatest values of each row, greatest first. It breaks ties the other way from top_k.cl.
__global__ void top_k(const float *in, int *best, int width) {
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
    const float *row = in + item * width;
    int kept[K], count = 0;
    for (int i = 0; i < width; i++) {
        int at = count < K ? count++ : K;
        for (; at > 0 && row[kept[at - 1]] < row[i]; at--) {
            if (at < K) kept[at] = kept[at - 1];
        }
        if (at < K) kept[at] = i;
    }
    for (int rank = 0; rank < K; rank++) best[item * K + rank] = kept[rank];
}
