#include "group.h"

// One group for each row.
kernel void softmax(global const float *in, global float *out, uint width) {
    local float scratch[GROUP];
    uint lane = get_local_id(0), row = get_group_id(0) * width;
    float top = -INFINITY, total = 0;
    for (uint i = lane; i < width; i += GROUP) top = fmax(top, in[row + i]);
    top = group_max(top, scratch);
    for (uint i = lane; i < width; i += GROUP) total += exp(in[row + i] - top);
    total = group_sum(total, scratch);
    for (uint i = lane; i < width; i += GROUP) out[row + i] = exp(in[row + i] - top) / total;
}
