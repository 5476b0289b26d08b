// c = a * b, for a of m by depth and b of depth by n, in tiles of TILE by TILE.
__global__ void matmul(const float *a, const float *b, float *c, unsigned m, unsigned n, unsigned depth) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    unsigned x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    float sum = 0;
    for (unsigned start = 0; start < depth; start += TILE) {
        a_tile[y][x] = row < m && start + x < depth ? a[row * depth + start + x] : 0;
        b_tile[y][x] = column < n && start + y < depth ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (unsigned k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}
