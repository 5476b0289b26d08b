#include <cuda_fp16.h>
#include <math.h>

// Causal attention with a running softmax. One thread makes one row of one head.
__global__ void attention(const __half *q, const __half *k, const __half *v, __half *out) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x, head = blockIdx.y * gridDim.x * blockDim.x;
    float top = -INFINITY, total = 0, mixed[DEPTH] = {0};
    for (unsigned past = 0; past <= row; past++) {
        float score = 0;
        for (unsigned d = 0; d < DEPTH; d++) score += float(q[(head + row) * DEPTH + d]) * float(k[(head + past) * DEPTH + d]);
        score *= rsqrtf(DEPTH);
        float fade = expf(top - fmaxf(top, score)), weight = expf(score - fmaxf(top, score));
        top = fmaxf(top, score);
        total = total * fade + weight;
        for (unsigned d = 0; d < DEPTH; d++) mixed[d] = mixed[d] * fade + weight * float(v[(head + past) * DEPTH + d]);
    }
    for (unsigned d = 0; d < DEPTH; d++) out[(head + row) * DEPTH + d] = __float2half(mixed[d] / total);
}
