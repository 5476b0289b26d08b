// A whole program, as people write them: host code, standard headers, and kernels that only C++ can name.
#include <algorithm>
#include <cstdio>
#include <limits>
#include <vector>

#include "shapes.cuh"

#define N 8
#define T float

static __constant__ float offsets[2];

static __global__ void shift(float *y) { y[threadIdx.x] = offsets[threadIdx.x % 2]; }

namespace ops {
namespace {
__constant__ int bias;

__global__ void hidden(float *y) { y[threadIdx.x] = bias; }
}

template <class Value, unsigned Times> __global__ void scale(Value *y) { y[threadIdx.x] = Value(Times) * threadIdx.x; }

__global__ void fill(float *y, float value) { y[threadIdx.x] = value; }
__global__ void fill(int *y, int value) { y[threadIdx.x] = -value; }
__global__ void fill(unsigned *y, unsigned value) { y[threadIdx.x] = 2 * value; }
}

extern "C" __global__ void combine(float *y, View view, Mode mode, uint3 steps, int n) {
    int i = threadIdx.x;
    float x = view.data[i + view.inner.skip], weight = view.weights[1] * view.columns + steps.z + n;
    float result = std::min(mode == Mode::Add ? x + weight : x * weight, std::numeric_limits<float>::max());
    y[i] = view.negate ? -result : result;
}

int main() {
    std::vector<T> host(N);
    T *y;
    cudaMalloc(&y, N * sizeof(T));
    shift<<<1, N>>>(y);
    cudaMemcpy(host.data(), y, N * sizeof(T), cudaMemcpyDeviceToHost);
    printf("%f\n", host[0]);
}
