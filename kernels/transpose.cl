// Five ways through a square matrix, in tiles of 32 by 32 with groups of 32 by 8.
#define TILE 32
#define ROWS 8
#define X (uint)get_local_id(0)
#define Y (uint)get_local_id(1)
#define LEFT ((uint)get_group_id(0) * TILE)
#define TOP ((uint)get_group_id(1) * TILE)

kernel void copy(global const float *restrict in, global float *restrict out, uint n) {
    for (int y = 0; y < TILE; y += ROWS) out[(TOP + Y + y) * n + LEFT + X] = in[(TOP + Y + y) * n + LEFT + X];
}

kernel void copy_local(global const float *restrict in, global float *restrict out, uint n) {
    local float tile[TILE][TILE];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = 0; y < TILE; y += ROWS) out[(TOP + Y + y) * n + LEFT + X] = tile[Y + y][X];
}

// Neighbouring work-items write a whole row apart.
kernel void naive(global const float *restrict in, global float *restrict out, uint n) {
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + X) * n + TOP + Y + y] = in[(TOP + Y + y) * n + LEFT + X];
}

// Reads and writes are coalesced, but a column of the tile lies in one bank.
kernel void tiled(global const float *restrict in, global float *restrict out, uint n) {
    local float tile[TILE][TILE];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + Y + y) * n + TOP + X] = tile[X][Y + y];
}

// One more word in each row spreads a column over all banks.
kernel void padded(global const float *restrict in, global float *restrict out, uint n) {
    local float tile[TILE][TILE + 1];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + Y + y) * n + TOP + X] = tile[X][Y + y];
}
