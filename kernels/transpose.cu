// Five ways through a square matrix, in tiles of 32 by 32 with groups of 32 by 8.
#define TILE 32
#define ROWS 8
#define X threadIdx.x
#define Y threadIdx.y
#define LEFT (blockIdx.x * TILE)
#define TOP (blockIdx.y * TILE)

__global__ void copy(const float *__restrict__ in, float *__restrict__ out, unsigned n) {
    for (int y = 0; y < TILE; y += ROWS) out[(TOP + Y + y) * n + LEFT + X] = in[(TOP + Y + y) * n + LEFT + X];
}

__global__ void copy_local(const float *__restrict__ in, float *__restrict__ out, unsigned n) {
    __shared__ float tile[TILE][TILE];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    __syncthreads();
    for (int y = 0; y < TILE; y += ROWS) out[(TOP + Y + y) * n + LEFT + X] = tile[Y + y][X];
}

// Neighbouring work-items write a whole row apart.
__global__ void naive(const float *__restrict__ in, float *__restrict__ out, unsigned n) {
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + X) * n + TOP + Y + y] = in[(TOP + Y + y) * n + LEFT + X];
}

// Reads and writes are coalesced, but a column of the tile lies in one bank.
__global__ void tiled(const float *__restrict__ in, float *__restrict__ out, unsigned n) {
    __shared__ float tile[TILE][TILE];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    __syncthreads();
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + Y + y) * n + TOP + X] = tile[X][Y + y];
}

// One more word in each row spreads a column over all banks.
__global__ void padded(const float *__restrict__ in, float *__restrict__ out, unsigned n) {
    __shared__ float tile[TILE][TILE + 1];
    for (int y = 0; y < TILE; y += ROWS) tile[Y + y][X] = in[(TOP + Y + y) * n + LEFT + X];
    __syncthreads();
    for (int y = 0; y < TILE; y += ROWS) out[(LEFT + Y + y) * n + TOP + X] = tile[X][Y + y];
}
