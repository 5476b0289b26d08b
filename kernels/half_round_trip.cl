#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b, c) a##b##c
#define JOIN(a, b, c) PASTE(a, b, c)

// Each work-item loads WIDTH halves as THROUGH and stores them again. The last takes what is left one by one.
kernel void round_trip(global const half *in, global half *out, uint n) {
    size_t item = get_global_id(0), first = item * WIDTH;
#if WIDTH > 1
    if (first + WIDTH <= n) {
        JOIN(THROUGH, WIDTH, ) wide = JOIN(convert_, THROUGH, WIDTH)(JOIN(vload_half, WIDTH, )(item, in));
        JOIN(vstore_half, WIDTH, _rte)(wide, item, out);
        return;
    }
#endif
    for (size_t i = first; i < min(first + WIDTH, (size_t)n); i++) vstore_half_rte((THROUGH)vload_half(i, in), i, out);
}
