#include <math.h>

#include "group.h"

// One block for each row.
__global__ void softmax(const float *in, float *out, unsigned width) {
    __shared__ float scratch[GROUP];
    unsigned lane = threadIdx.x, row = blockIdx.x * width;
    float top = -INFINITY, total = 0;
    for (unsigned i = lane; i < width; i += GROUP) top = fmaxf(top, in[row + i]);
    top = group_max(top, scratch);
    for (unsigned i = lane; i < width; i += GROUP) total += expf(in[row + i] - top);
    total = group_sum(total, scratch);
    for (unsigned i = lane; i < width; i += GROUP) out[row + i] = expf(in[row + i] - top) / total;
}
