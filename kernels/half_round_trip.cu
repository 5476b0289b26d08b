#include <cuda_fp16.h>

template <class T> __device__ __half there_and_back(__half value) {
    // Or the compiler would see that nothing changes.
    volatile T wide = __half2float(value);
    return __half(T(wide));
}

struct alignas(WIDTH == 3 ? 2 : 2 * WIDTH) Vector { __half lanes[WIDTH]; };

// Each thread loads WIDTH halves as THROUGH and stores them again. The last takes what is left one by one.
__global__ void round_trip(const __half *in, __half *out, unsigned n) {
    unsigned item = blockIdx.x * blockDim.x + threadIdx.x, first = item * WIDTH;
    if (first + WIDTH <= n) {
        Vector vector = reinterpret_cast<const Vector *>(in)[item];
        for (__half &lane : vector.lanes) lane = there_and_back<THROUGH>(lane);
        reinterpret_cast<Vector *>(out)[item] = vector;
        return;
    }
    for (unsigned i = first; i < min(first + WIDTH, n); i++) out[i] = there_and_back<THROUGH>(in[i]);
}
