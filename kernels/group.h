// Reductions over a group of GROUP work-items, in OpenCL C and in CUDA. Every work-item gets the result.
#pragma once

#define GROUP 64

#ifdef __CUDACC__
#define GROUP_FUNCTION __device__
#define GROUP_MEMORY
#define GROUP_LANE threadIdx.x
#define GROUP_BARRIER __syncthreads()
#else
#define GROUP_FUNCTION
#define GROUP_MEMORY local
#define GROUP_LANE get_local_id(0)
#define GROUP_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#endif

#define GROUP_REDUCTION(name, combined)                                    \
    GROUP_FUNCTION float name(float value, GROUP_MEMORY float *scratch) { \
        GROUP_BARRIER;                                                     \
        scratch[GROUP_LANE] = value;                                       \
        GROUP_BARRIER;                                                     \
        float a = scratch[0];                                              \
        for (int lane = 1; lane < GROUP; lane++) {                         \
            float b = scratch[lane];                                       \
            a = combined;                                                  \
        }                                                                  \
        return a;                                                          \
    }

GROUP_REDUCTION(group_sum, a + b)
GROUP_REDUCTION(group_max, a > b ? a : b)
