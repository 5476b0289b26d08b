// Lets one kernel be OpenCL C and CUDA. Each runs in 4 groups of 64, and is right unless FAULT is 1.
//
// The line before a kernel gives what it is held to: `//: REASON NAME | EXPECT`. With FAULT, the only finding has that
// reason and is about that buffer or variable; `none` means that there is no faulty form. Without, `y` is EXPECT.
// `x` is an input, `work` is scratch that starts unset, and `count` is scratch that starts at 0.
#ifdef __CUDACC__
#define KERNEL(name) extern "C" __global__ void name(const int *x, int *y, int *work, int *count)
#define FUNCTION __device__
#define GLOBAL
#define SHARED __shared__
#define CONSTANT __constant__
#define T ((int)threadIdx.x)
#define GROUP ((int)blockIdx.x)
#define BARRIER __syncthreads()
#define FENCE __threadfence()
#define atomic_add atomicAdd
#define atomic_max atomicMax
#define atomic_xchg atomicExch
#define atomic_cmpxchg atomicCAS
#else
#define KERNEL(name) kernel void name(global const int *x, global int *y, global int *work, global int *count)
#define FUNCTION
#define GLOBAL global
#define SHARED local
#define CONSTANT constant
#define T ((int)get_local_id(0))
#define GROUP ((int)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif
#define G (GROUP * 64 + T)
