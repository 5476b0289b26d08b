#include <cuda/atomic>
#include <cuda/barrier>

//: barrier | x[i]
KERNEL(barrier_in_both_branches) {
    if (FAULT ? T % 2 : GROUP % 2) {
        __syncthreads();
        y[G] = x[G];
    } else {
        y[G] = x[G];
        __syncthreads();
    }
}

//: barrier | x[i]
KERNEL(mask_names_lanes_that_never_come) {
    if (T % 32 < 16) __syncwarp(FAULT ? ~0u : 0xffff);
    __syncthreads();
    y[G] = x[G];
}

//: uninitialized y | i % 32 < 15 ? x[i + 1] : 0
KERNEL(shuffle_from_an_exited_lane) {
    y[G] = 0;
    if (T % 32 >= 16) return;
    int next = __shfl_down_sync(~0u, x[G], 1);
    if (T % 32 < 15 + FAULT) y[G] = next;
}

//: race tile | x[i ^ 1]
KERNEL(a_vote_is_no_fence) {
    __shared__ int tile[64];
    tile[T] = x[G];
    if (FAULT) __ballot_sync(~0u, 1);
    else __syncwarp();
    y[G] = tile[T ^ 1];
}

//: race tile | x[i ^ 16]
KERNEL(a_warp_barrier_orders_only_its_mask) {
    __shared__ int tile[64];
    tile[T] = x[G];
    __syncwarp(!FAULT ? ~0u : T % 32 < 16 ? 0xffff : 0xffff0000);
    y[G] = tile[T ^ 16];
}

//: race tile | x[i // 64 * 64 + i % 32]
KERNEL(named_barrier_between_two_warps) {
    __shared__ int tile[32];
    if (T < 32) {
        if (FAULT) asm volatile("bar.arrive 1, 64;" ::: "memory");
        y[G] = tile[T] = x[G];
        if (!FAULT) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        y[G] = tile[T - 32];
    }
}

//: race value | x[i // 64 * 64]
KERNEL(volatile_flag_in_shared_memory) {
    __shared__ int value;
    __shared__ volatile int is_ready;
    if (T == 0) is_ready = 0;
    __syncthreads();
    if (T == 0) {
        value = x[G];
        if (!FAULT) __threadfence_block();
        is_ready = 1;
    }
    while (!is_ready) {}
    y[G] = value;
}

//: race work | x[i]
KERNEL(fence_of_too_small_a_scope) {
    y[G] = x[G];
    if (T > 0) return;
    work[GROUP] = GROUP;
    if (FAULT) __threadfence_block();
    else __threadfence();
    if (atomicAdd(count, 1) == 3) work[4] = work[0] + work[1] + work[2] + work[3];
}

//: race count | x[i]
KERNEL(atomic_of_too_small_a_scope) {
    atomicAdd_block(count + (FAULT ? 0 : GROUP), 1);
    y[G] = x[G];
}

//: race work | x[i]
KERNEL(chain_of_blocks) {
    y[G] = x[G];
    if (T > 0) return;
    cuda::atomic_ref<int, cuda::thread_scope_device> turn(*count);
    while (turn.load(FAULT ? cuda::memory_order_relaxed : cuda::memory_order_acquire) != GROUP) {}
    work[GROUP] = GROUP ? work[GROUP - 1] + 1 : 0;
    turn.store(GROUP + 1, cuda::memory_order_release);
}

//: race tile | x[i ^ 63]
KERNEL(arrive_and_wait_later) {
    __shared__ int tile[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> filled;
    if (T == 0) init(&filled, 64);
    __syncthreads();
    tile[T] = x[G];
    auto token = filled.arrive();
    if (FAULT) y[G] = tile[T ^ 63];
    filled.wait(static_cast<decltype(token) &&>(token));
    if (!FAULT) y[G] = tile[T ^ 63];
}

//: race tile | x[i]
KERNEL(own_copy_used_before_the_wait) {
    __shared__ int tile[64];
    unsigned to = (unsigned)__cvta_generic_to_shared(tile + T);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(x + G) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
    asm volatile("cp.async.wait_group %0;" ::"n"(FAULT) : "memory");
    y[G] = tile[T];
}

__device__ int hits[4];

//: race hits | x[i]
KERNEL(device_variable) {
    if (T == 0) hits[FAULT ? 0 : GROUP] += 1;
    y[G] = x[G];
}
