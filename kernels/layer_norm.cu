#include "group.h"

// One block for each row.
__global__ void layer_norm(const float *in, const float2 *affine, float *out, unsigned width, float epsilon) {
    __shared__ float scratch[GROUP];
    unsigned lane = threadIdx.x, row = blockIdx.x * width;
    float sum = 0, squares = 0;
    for (unsigned i = lane; i < width; i += GROUP) sum += in[row + i];
    float mean = group_sum(sum, scratch) / width;
    for (unsigned i = lane; i < width; i += GROUP) squares += (in[row + i] - mean) * (in[row + i] - mean);
    float scale = rsqrtf(group_sum(squares, scratch) / width + epsilon);
    for (unsigned i = lane; i < width; i += GROUP) out[row + i] = (in[row + i] - mean) * scale * affine[i].x + affine[i].y;
}
