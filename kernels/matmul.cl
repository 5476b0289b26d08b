// c = a * b, for a of m by depth and b of depth by n, in tiles of TILE by TILE.
kernel void matmul(global const float *a, global const float *b, global float *c, uint m, uint n, uint depth) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    uint x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (uint start = 0; start < depth; start += TILE) {
        a_tile[y][x] = row < m && start + x < depth ? a[row * depth + start + x] : 0;
        b_tile[y][x] = column < n && start + y < depth ? b[(start + y) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < TILE; k++) sum += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && column < n) c[row * n + column] = sum;
}
