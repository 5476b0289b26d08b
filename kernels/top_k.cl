// The indices of the K greatest values of each row, greatest first. Of equal values either may come first.
kernel void top_k(global const float *in, global int *best, int width) {
    global const float *row = in + get_global_id(0) * width;
    int kept[K], count = 0;
    for (int i = 0; i < width; i++) {
        int at = count < K ? count++ : K;
        for (; at > 0 && row[kept[at - 1]] <= row[i]; at--) {
            if (at < K) kept[at] = kept[at - 1];
        }
        if (at < K) kept[at] = i;
    }
    for (int rank = 0; rank < K; rank++) best[get_global_id(0) * K + rank] = kept[rank];
}
