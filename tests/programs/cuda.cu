// Runs the scenes that its arguments name. Each checks its own results, and exits with 1 on a miss.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#define REQUIRE(condition)                                                   \
    do {                                                                     \
        if (!(condition)) {                                                  \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                         \
        }                                                                    \
    } while (0)
#define OK(call) REQUIRE((call) == 0)

constexpr int N = 256;

static int *fill(int *values, size_t count, int first) {
    std::vector<int> host(count);
    std::iota(host.begin(), host.end(), first);
    OK(cudaMemcpy(values, host.data(), count * sizeof(int), cudaMemcpyDefault));
    return values;
}

static int *ramp(size_t count, int first) {
    int *values;
    OK(cudaMalloc(&values, count * sizeof(int)));
    return fill(values, count, first);
}

template <class T> static T element(const T *at) {
    T value;
    OK(cudaMemcpy(&value, at, sizeof value, cudaMemcpyDefault));
    return value;
}

struct View {
    char step;
    int *values;
    int count;
};

__constant__ int weights[4] = {1, 1, 1, 1};
__device__ int calls;
__managed__ int managed_total;

__global__ void add(int *sum, const int *term, int n) {
    if (threadIdx.x < n) sum[threadIdx.x] += term[threadIdx.x];
}
template <class T> __global__ void gather(View from, T *to) { to[threadIdx.x] = from.values[threadIdx.x * from.step]; }
__global__ void total(const int *first, const int *last, int *out) {
    while (first != last) *out += *first++;
}
__global__ void weigh(int *x) {
    x[threadIdx.x] *= weights[threadIdx.x % 4];
    if (threadIdx.x == 0) managed_total += ++calls;
}
__global__ void reverse(int *x) {
    extern __shared__ int staged[];
    staged[threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    x[blockIdx.x * blockDim.x + threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t line, cudaSurfaceObject_t out, long one) {
    float value = tex2D<float>(image, threadIdx.x + 1.5f, threadIdx.y + 0.5f) + tex1Dfetch<int>(line, threadIdx.x);
    surf2Dwrite(value + one, out, threadIdx.x * sizeof(float), threadIdx.y);
}
__global__ void indirect(int **rows) { rows[0][threadIdx.x] = 1; }
__global__ void scatter(int *out, const long *at) { out[*at] = 1; }
__global__ void flip(int *x) { x[blockIdx.x * blockDim.x + threadIdx.x] ^= -1; }
__global__ void await_flag(volatile int *flag) {
    while (!*flag) {}
}

static void basic() {
    int *sum = ramp(N, 0), *term = ramp(N, 10), *both = ramp(4 * N, 0), *out = ramp(N, 0);
    add<<<1, N>>>(sum, term, N);
    REQUIRE(element(sum + 1) == 12);
    gather<<<1, N>>>(View{2, both + N, N}, both);
    REQUIRE(element(both + 3) == N + 6);
    // The end of `sum` is probably the start of `term`.
    total<<<1, 1>>>(sum, sum + N, out);
    REQUIRE(element(out) == N * (N - 1) + 10 * N);
}

static void variables() {
    const int chosen[4] = {2, 3, 4, 5};
    OK(cudaMemcpyToSymbol(weights, chosen, sizeof chosen));
    int *x = ramp(N, 0);
    weigh<<<1, N>>>(x);
    weigh<<<1, N / 2>>>(x);
    REQUIRE(element(x + 1) == 9 && managed_total == 3);
}

static void attributes() {
    int *x = ramp(4 * N, 0);
    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t config{dim3(4), dim3(N), N * sizeof(int), cudaStreamPerThread, &cluster, 1};
    OK(cudaLaunchKernelEx(&config, reverse, x));
    OK(cudaDeviceSynchronize());
    void *arguments[] = {&x};
    OK(cudaLaunchCooperativeKernel((void *)reverse, dim3(2), dim3(N), arguments, N * sizeof(int)));
    REQUIRE(element(x) == 0 && element(x + 2 * N) == 3 * N - 1);
}

// Pinned, managed and pooled memory, and an array that spans two mappings.
static void memories() {
    int *pinned, *managed, *pooled;
    OK(cudaMallocHost(&pinned, N * sizeof(int)));
    OK(cudaMallocManaged(&managed, N * sizeof(int)));
    OK(cudaMallocAsync(&pooled, N * sizeof(int), 0));
    add<<<1, 32>>>(fill(pinned, N, 1), fill(managed, N, 2), N);
    add<<<1, 64>>>(fill(pooled, N, 3), pinned, N);
    REQUIRE(element(pooled) == 6);

    CUmemAllocationProp where{};
    where.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    where.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    size_t page;
    CUdeviceptr start;
    OK(cuMemGetAllocationGranularity(&page, &where, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemAddressReserve(&start, 8 * page, 0, 0, 0));
    for (int i = 0; i < 2; i++) {
        CUmemGenericAllocationHandle piece;
        OK(cuMemCreate(&piece, page, &where, 0));
        OK(cuMemMap(start + i * page, page, 0, piece, 0));
    }
    CUmemAccessDesc access{where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemSetAccess(start, 2 * page, &access, 1));
    int *across = fill((int *)(start + page) - N / 2, N, 0);
    add<<<1, N>>>(across, managed, N);
    REQUIRE(element(across + N - 1) == 2 * N);
}

static void textures() {
    float pixels[4][8];
    std::iota(&pixels[0][0], &pixels[0][0] + 32, 0.0f);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc from{}, line{}, to{};
    OK(cudaMallocArray(&from.res.array.array, &format, 8, 4));
    OK(cudaMallocArray(&to.res.array.array, &format, 8, 4, cudaArraySurfaceLoadStore));
    for (cudaArray_t array : {from.res.array.array, to.res.array.array})
        OK(cudaMemcpy2DToArray(array, 0, 0, pixels, 32, 32, 4, cudaMemcpyDefault));
    line.resType = cudaResourceTypeLinear;
    line.res.linear = {ramp(N, 100), cudaCreateChannelDesc<int>(), N * sizeof(int)};
    cudaTextureDesc plain{};
    cudaTextureObject_t image, texels;
    cudaSurfaceObject_t out;
    OK(cudaCreateTextureObject(&image, &from, &plain, nullptr));
    OK(cudaCreateTextureObject(&texels, &line, &plain, nullptr));
    OK(cudaCreateSurfaceObject(&out, &to));
    sample<<<1, dim3(8, 4)>>>(image, texels, out, 1);
    OK(cudaMemcpy2DFromArray(pixels, 32, to.res.array.array, 0, 0, 32, 4, cudaMemcpyDefault));
    REQUIRE(pixels[1][2] == 11 + 102 + 1);
}

// The driver API, with PTX that is gone by the time of the launch, and arguments in one block.
static void driver() {
    int *x = ramp(N, 0);
    std::string ptx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .global .align 4 .u32 bias = 4;
.visible .entry store(.param .u64 out, .param .u32 value) {
    .reg .u64 %at;
    .reg .u32 %a, %b;
    ld.param.u64 %at, [out];
    ld.param.u32 %a, [value];
    ld.global.u32 %b, [bias];
    add.u32 %a, %a, %b;
    st.u32 [%at], %a;
    ret;
})";
    CUmodule module;
    CUfunction store;
    OK(cuModuleLoadData(&module, ptx.c_str()));
    ptx.assign(ptx.size(), ' ');
    OK(cuModuleGetFunction(&store, module, "store"));
    struct { int *out; int value; } block{x + 5, 70};
    size_t size = 12;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &block, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    REQUIRE(element(x + 5) == 74);
}

static void threads() {
    int *sum = ramp(N, 0), *term = ramp(N, 1);
    std::vector<std::thread> running;
    for (int i = 0; i < 4; i++)
        running.emplace_back([=] {
            for (int round = 0; round < 3; round++) add<<<1, N>>>(sum, term, N);
        });
    for (auto &thread : running) thread.join();
    REQUIRE(element(sum + 1) == 1 + 12 * 2);
}

// Stored pointers, and a kernel that waits for the host.
static void unfaithful() {
    int *x = ramp(N, 0), **rows;
    OK(cudaMalloc(&rows, sizeof x));
    OK(cudaMemcpy(rows, &x, sizeof x, cudaMemcpyDefault));
    indirect<<<1, N>>>(rows);

    int *flag;
    OK(cudaMallocHost(&flag, sizeof(int)));
    *flag = 0;
    await_flag<<<1, 1>>>(flag);
    *(volatile int *)flag = 1;
    OK(cudaDeviceSynchronize());
}

// The third launch writes far out of bounds.
static void fault() {
    int *out = ramp(N, 2);
    long *at;
    OK(cudaMalloc(&at, sizeof(long)));
    for (long place : {1L, 2L, 1L << 40}) {
        OK(cudaMemcpy(at, &place, sizeof place, cudaMemcpyDefault));
        scatter<<<1, 1>>>(out, at);
    }
    OK(cudaDeviceSynchronize());
}

template <class Work> static double seconds(Work work) {
    auto began = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

// Prints the time of one launch that changes every element of 256 MiB.
static void large() {
    int *x = ramp(64 << 20, 0);
    double took = seconds([&] {
        flip<<<(64 << 20) / N, N>>>(x);
        REQUIRE(element(x + 9) == ~9);
    });
    fprintf(stderr, "%.1f ms\n", took * 1e3);
}

// Prints the least time that a launch takes.
static void many() {
    int *sum = ramp(N, 0), *term = ramp(N, 0);
    double best = 1;
    for (int batch = 0; batch < 300; batch++) {
        best = std::min(best, seconds([&] {
            for (int i = 0; i < 100; i++) add<<<1, N>>>(sum, term, N);
        }) / 100);
        OK(cudaDeviceSynchronize());
    }
    printf("%.0f ns\n", best * 1e9);
}

#include "graphs.cuh"

int main(int count, char **names) {
#define SCENE(name) {#name, name}
    const std::map<std::string, void (*)()> scenes = {
        SCENE(basic),   SCENE(variables),  SCENE(attributes), SCENE(memories), SCENE(textures), SCENE(driver),
        SCENE(threads), SCENE(unfaithful), SCENE(fault),      SCENE(large),    SCENE(many),
        SCENE(graph_captured),   SCENE(graph_built), SCENE(graph_updated), SCENE(graph_neighbours),
        SCENE(graph_unfaithful), SCENE(graph_fault), SCENE(graph_many),
    };
    for (int i = 1; i < count; i++) scenes.at(names[i])();
}
