#include <cstdio>
#include <vector>

__global__ void reverse(float *data) {
    __shared__ float tile[32];
    tile[threadIdx.x] = data[threadIdx.x];
    data[threadIdx.x] = tile[31 - threadIdx.x];
}

int main() {
    std::vector<float> host(32, 1.0f);
    float *data;
    cudaMalloc(&data, 32 * sizeof(float));
    cudaMemcpy(data, host.data(), 32 * sizeof(float), cudaMemcpyHostToDevice);
    reverse<<<1, 32>>>(data);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
