struct alignas(64) TensorMap { unsigned char opaque[128]; };

constexpr unsigned ROWS = 16, COLUMNS = 32;

// Each block has the copy engine fetch one tile with a 128-byte swizzle, and undoes that as it writes the tile out.
__global__ void copy_tiles(const __grid_constant__ TensorMap in, float *out) {
    __shared__ alignas(1024) float tile[ROWS][COLUMNS];
    __shared__ alignas(8) unsigned long long arrival;
    unsigned x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
    unsigned barrier = __cvta_generic_to_shared(&arrival), destination = __cvta_generic_to_shared(tile);
    if (x == 0 && y == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier));
        asm volatile("fence.proxy.async.shared::cta;");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(unsigned(sizeof tile)));
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(destination), "l"(&in), "r"(left), "r"(top), "r"(barrier) : "memory");
    }
    __syncthreads();
    for (unsigned done = 0; !done;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    }
    out[(top + y) * gridDim.x * COLUMNS + left + x] = tile[y][x ^ (y % 8 * 4)];
}
