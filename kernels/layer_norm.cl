#include "group.h"

// One group for each row.
kernel void layer_norm(global const float *in, global const float2 *affine, global float *out, uint width, float epsilon) {
    local float scratch[GROUP];
    uint lane = get_local_id(0), row = get_group_id(0) * width;
    float sum = 0, squares = 0;
    for (uint i = lane; i < width; i += GROUP) sum += in[row + i];
    float mean = group_sum(sum, scratch) / width;
    for (uint i = lane; i < width; i += GROUP) squares += (in[row + i] - mean) * (in[row + i] - mean);
    float scale = rsqrt(group_sum(squares, scratch) / width + epsilon);
    for (uint i = lane; i < width; i += GROUP) out[row + i] = (in[row + i] - mean) * scale * affine[i].x + affine[i].y;
}
