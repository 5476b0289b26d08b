// The discrete Fourier transform of 2 * blockDim.x complex values, a power of two, in each block.
__global__ void fft(const float2 *signal, float2 *spectrum) {
    extern __shared__ float2 tile[];
    unsigned lane = threadIdx.x, pairs = blockDim.x, first = blockIdx.x * 2 * pairs;
    tile[lane] = signal[first + lane];
    tile[lane + pairs] = signal[first + lane + pairs];
    // Stockham's order needs no reversal of bits.
    for (unsigned span = 1; span <= pairs; span *= 2) {
        __syncthreads();
        float2 even = tile[lane], odd = tile[lane + pairs];
        float turn = -(float)(lane % span) / span, c = cospif(turn), s = sinpif(turn);
        float2 turned = {odd.x * c - odd.y * s, odd.x * s + odd.y * c};
        __syncthreads();
        unsigned low = 2 * lane - lane % span;
        tile[low] = {even.x + turned.x, even.y + turned.y};
        tile[low + span] = {even.x - turned.x, even.y - turned.y};
    }
    __syncthreads();
    spectrum[first + lane] = tile[lane];
    spectrum[first + lane + pairs] = tile[lane + pairs];
}
