#include <cuda_bf16.h>

__global__ void gelu(const __nv_bfloat16 *in, __nv_bfloat16 *out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = __bfloat162float(in[i]);
    out[i] = __float2bfloat16(0.5f * x * erfcf(-x * 0.70710678f));
}
