// The discrete Fourier transform of 2 * get_local_size(0) complex values, a power of two, in each group.
kernel void fft(global const float2 *signal, global float2 *spectrum, local float2 *tile) {
    uint lane = get_local_id(0), pairs = get_local_size(0), first = get_group_id(0) * 2 * pairs;
    tile[lane] = signal[first + lane];
    tile[lane + pairs] = signal[first + lane + pairs];
    // Stockham's order needs no reversal of bits.
    for (uint span = 1; span <= pairs; span *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        float2 even = tile[lane], odd = tile[lane + pairs];
        float turn = -(float)(lane % span) / span, c = cospi(turn), s = sinpi(turn);
        float2 turned = (float2)(odd.x * c - odd.y * s, odd.x * s + odd.y * c);
        barrier(CLK_LOCAL_MEM_FENCE);
        uint low = 2 * lane - lane % span;
        tile[low] = even + turned;
        tile[low + span] = even - turned;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    spectrum[first + lane] = tile[lane];
    spectrum[first + lane + pairs] = tile[lane + pairs];
}
