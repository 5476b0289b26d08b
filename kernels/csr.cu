// y = A * x, for A in compressed sparse rows.
__global__ void csr_product(const int *starts, const int *columns, const float *values, const float *x, float *y) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
    y[row] = sum;
}
