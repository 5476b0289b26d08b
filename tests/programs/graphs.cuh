// The scenes of cuda.cu that launch graphs. A step that is left out, repeated or out of order changes their results.

__global__ void mix(int *x, int salt) {
    cudaGridDependencySynchronize();
    x[threadIdx.x] = (x[threadIdx.x] * 31 + salt) % 65521;
}

// What `mix` makes of a value, once for each salt.
static int mixed(int value, std::initializer_list<int> salts) {
    for (int salt : salts) value = (value * 31 + salt) % 65521;
    return value;
}

struct Mix {
    int *x, salt;
    void *arguments[2] = {&x, &salt};
    cudaKernelNodeParams node{(void *)mix, dim3(1), dim3(N), 0, arguments};
};

static cudaGraph_t new_graph() {
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    return graph;
}

static cudaGraphNode_t add_mix(cudaGraph_t graph, std::vector<cudaGraphNode_t> after, int *x, int salt) {
    cudaGraphNode_t node;
    Mix launch{x, salt};
    OK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &launch.node));
    return node;
}

static cudaGraphNode_t add_child(cudaGraph_t graph, std::vector<cudaGraphNode_t> after, cudaGraph_t child) {
    cudaGraphNode_t node;
    OK(cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));
    OK(cudaGraphDestroy(child));
    return node;
}

template <class Work> static cudaGraph_t capture(Work work) {
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    work(cudaStreamPerThread);
    OK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    return graph;
}

static cudaGraph_t mixes(int *x, std::vector<int> salts) {
    return capture([&](cudaStream_t stream) {
        for (int salt : salts) mix<<<1, N, 0, stream>>>(x, salt);
    });
}

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t ready;
    OK(cudaGraphInstantiate(&ready, graph));
    return ready;
}

// Launches a graph, and requires that it mixed these salts into `x`.
static void require_mixes(cudaGraphExec_t ready, int *x, std::initializer_list<int> salts) {
    int before = element(x + 1);
    OK(cudaGraphLaunch(ready, 0));
    REQUIRE(element(x + 1) == mixed(before, salts));
}

// Three launches of five kernels, with two branches, copies, a host function, a cluster and an early start.
static void graph_captured() {
    int *x = ramp(N, 0), *y = ramp(2 * N, 0), *pinned;
    OK(cudaMallocHost(&pinned, N * sizeof(int)));
    fill(pinned, N, 0);
    cudaStream_t side;
    cudaEvent_t event;
    OK(cudaStreamCreate(&side));
    OK(cudaEventCreate(&event));
    cudaGraph_t graph = capture([&](cudaStream_t stream) {
        OK(cudaMemcpyAsync(x, pinned, N * sizeof(int), cudaMemcpyDefault, stream));
        OK(cudaEventRecord(event, stream));
        OK(cudaStreamWaitEvent(side, event));
        cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
        attribute.val.clusterDim = {2, 1, 1};
        cudaLaunchConfig_t config{dim3(2), dim3(N), N * sizeof(int), side, &attribute, 1};
        OK(cudaMemsetAsync(y, 1, sizeof(int), side));
        OK(cudaLaunchKernelEx(&config, reverse, y));
        OK(cudaEventRecord(event, side));

        mix<<<1, N, 0, stream>>>(x, 1);
        attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
        attribute.val.programmaticStreamSerializationAllowed = 1;
        config = {dim3(1), dim3(N), 0, stream, &attribute, 1};
        OK(cudaLaunchKernelEx(&config, mix, x, 2));
        OK(cudaStreamWaitEvent(stream, event));
        add<<<1, N / 2, 0, stream>>>(x, y, N);
        mix<<<1, N / 2, 0, stream>>>(x + 1, 3);
        OK(cudaMemcpyAsync(pinned + 1, x + 1, sizeof(int), cudaMemcpyDefault, stream));
        OK(cudaLaunchHostFunc(stream, [](void *values) { ((int *)values)[1]++; }, pinned));
    });
    cudaGraphExec_t ready = instantiate(graph);
    OK(cudaGraphDestroy(graph));
    int expected = 1;
    for (int term : {N - 2, 1, N - 2}) {
        OK(cudaGraphLaunch(ready, cudaStreamPerThread));
        expected = mixed(mixed(expected, {1, 2}) + term, {3}) + 1;
    }
    OK(cudaDeviceSynchronize());
    REQUIRE(pinned[1] == expected && element(y + N - 1) == 0x01010101);
}

// Two launches of six kernels, in children of children and added out of order. The graph's own data goes with it.
static void graph_built() {
    int *x = ramp(N, 0);
    cudaGraph_t graph = new_graph(), child = new_graph();
    add_child(child, {add_mix(child, {}, x, 2)}, mixes(x, {3, 4}));
    cudaGraphNode_t last = add_mix(graph, {}, x, 6), inner = add_child(graph, {add_mix(graph, {}, x, 1)}, child), moved;
    cudaGraphNodeParams owned{cudaGraphNodeTypeGraph};
    owned.graph = {mixes(x, {5}), cudaGraphChildGraphOwnershipMove};
    OK(cudaGraphAddNode(&moved, graph, &inner, nullptr, 1, &owned));
    OK(cudaGraphAddDependencies(graph, &moved, &last, nullptr, 1));

    static volatile bool freed;
    cudaUserObject_t data;
    OK(cudaUserObjectCreate(&data, x, [](void *) { freed = true; }, 1, cudaUserObjectNoDestructorSync));
    OK(cudaGraphRetainUserObject(graph, data, 1, cudaGraphUserObjectMove));
    cudaGraphExec_t ready = instantiate(graph);
    OK(cudaGraphDestroy(graph));
    for (int round = 0; round < 2; round++) require_mixes(ready, x, {1, 2, 3, 4, 5, 6});
    OK(cudaGraphExecDestroy(ready));
    OK(cudaDeviceSynchronize());
    for (int tries = 0; !freed && tries < 500; tries++) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    REQUIRE(freed);
}

// Every way to update a kernel, with 21 launches of kernels in all.
static void graph_updated() {
    int *x = ramp(N, 0);
    cudaGraphNode_t first, child, other_first, other_child;
    auto build = [&](cudaGraphNode_t &first, cudaGraphNode_t &child, int salt) {
        cudaGraph_t graph = new_graph();
        first = add_mix(graph, {}, x, salt);
        child = add_child(graph, {first}, mixes(x, {salt + 1, salt + 2}));
        return graph;
    };
    cudaGraphExec_t ready = instantiate(build(first, child, 1));
    Mix unused{x, 99}, changed{x, 4};
    OK(cudaGraphKernelNodeSetParams(first, &unused.node));
    require_mixes(ready, x, {1, 2, 3});
    OK(cudaGraphExecKernelNodeSetParams(ready, first, &changed.node));
    changed.salt = 5;
    require_mixes(ready, x, {4, 2, 3});
    OK(cudaGraphExecChildGraphNodeSetParams(ready, child, mixes(x, {6, 7})));
    require_mixes(ready, x, {4, 6, 7});
    OK(cudaGraphNodeSetEnabled(ready, first, false));
    require_mixes(ready, x, {6, 7});
    cudaGraphExecUpdateResultInfo why;
    OK(cudaGraphExecUpdate(ready, build(other_first, other_child, 10), &why));
    REQUIRE(cudaGraphExecUpdate(ready, mixes(x, {98}), &why) == cudaErrorGraphExecUpdateFailure);
    require_mixes(ready, x, {11, 12});
    OK(cudaGraphNodeSetEnabled(ready, first, true));
    require_mixes(ready, x, {10, 11, 12});

    cudaGraphNodeParams kernel{cudaGraphNodeTypeKernel}, graph{cudaGraphNodeTypeGraph};
    kernel.kernel.func = (void *)mix;
    kernel.kernel.gridDim = dim3(1);
    kernel.kernel.blockDim = dim3(N / 2);
    kernel.kernel.kernelParams = changed.arguments;
    graph.graph.graph = mixes(x, {13, 14});
    OK(cudaGraphExecNodeSetParams(ready, first, &kernel));
    OK(cudaGraphExecNodeSetParams(ready, child, &graph));
    require_mixes(ready, x, {5, 13, 14});

    cudaGraph_t inside;
    cudaGraphNode_t inner;
    size_t one = 1;
    OK(cudaGraphChildGraphNodeGetGraph(child, &inside));
    OK(cudaGraphGetRootNodes(inside, &inner, &one));
    OK(cudaGraphNodeSetEnabled(ready, first, false));
    OK(cudaGraphExecKernelNodeSetParams(ready, inner, &changed.node));
    require_mixes(ready, x, {5, 14});
}

// Two launches of one kernel, with updates of the nodes around it.
static void graph_neighbours() {
    int *x = ramp(N, 0), *source = ramp(N, 100), counts[2] = {};
    cudaGraph_t graph = new_graph();
    cudaGraphNode_t set, copy, host, record;
    cudaEvent_t events[2];
    for (cudaEvent_t &event : events) OK(cudaEventCreate(&event));
    cudaMemsetParams value{x, 0, 7, sizeof(int), 1, 1};
    cudaHostNodeParams count{[](void *count) { ++*(int *)count; }, counts};
    OK(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &value));
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, &set, 1, x + 1, source, sizeof(int), cudaMemcpyDefault));
    cudaGraphNode_t kernel = add_mix(graph, {copy}, x, 1);
    OK(cudaGraphAddHostNode(&host, graph, &kernel, 1, &count));
    OK(cudaGraphAddEventRecordNode(&record, graph, &host, 1, events[0]));
    cudaGraphExec_t ready = instantiate(graph);
    for (int round = 0; round < 2; round++) {
        OK(cudaGraphLaunch(ready, 0));
        REQUIRE(element(x) == mixed(7 + round, {1}) && element(x + 1) == mixed(100 + round, {1}));
        value.value++;
        count.userData = counts + 1;
        OK(cudaGraphExecMemsetNodeSetParams(ready, set, &value));
        OK(cudaGraphExecMemcpyNodeSetParams1D(ready, copy, x + 1, source + 1, sizeof(int), cudaMemcpyDefault));
        OK(cudaGraphExecHostNodeSetParams(ready, host, &count));
        OK(cudaGraphExecEventRecordNodeSetEvent(ready, record, events[1]));
    }
    float between;
    OK(cudaEventElapsedTime(&between, events[0], events[1]));
    REQUIRE(counts[0] == 1 && counts[1] == 1 && between > 0);
}

// A graph that allocates, one with a condition, and one that waits for the host.
static void graph_unfaithful() {
    int *x = ramp(N, 0), *flag;
    cudaGraph_t allocating = capture([&](cudaStream_t stream) {
        int *scratch;
        OK(cudaMallocAsync(&scratch, sizeof(int), stream));
        mix<<<1, N, 0, stream>>>(x, 1);
        OK(cudaFreeAsync(scratch, stream));
    });
    require_mixes(instantiate(allocating), x, {1});

    cudaGraph_t graph = new_graph();
    cudaGraphNode_t node;
    cudaGraphNodeParams condition{cudaGraphNodeTypeConditional};
    OK(cudaGraphConditionalHandleCreate(&condition.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    condition.conditional.size = 1;
    OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &condition));
    add_mix(condition.conditional.phGraph_out[0], {}, x, 2);
    require_mixes(instantiate(graph), x, {2});

    OK(cudaMallocHost(&flag, sizeof(int)));
    *flag = 0;
    cudaGraph_t waiting = capture([&](cudaStream_t stream) {
        await_flag<<<1, 2, 0, stream>>>(flag);
        mix<<<1, N, 0, stream>>>(x, 3);
    });
    OK(cudaGraphLaunch(instantiate(waiting), 0));
    *(volatile int *)flag = 1;
    REQUIRE(element(x + 1) == mixed(1, {1, 2, 3}));
}

// The second of three kernels writes far out of bounds. The launch succeeds, and the wait after it fails.
static void graph_fault() {
    int *x = ramp(N, 2);
    long *at, far = 1L << 40;
    OK(cudaMalloc(&at, sizeof far));
    OK(cudaMemcpy(at, &far, sizeof far, cudaMemcpyDefault));
    cudaGraph_t graph = capture([&](cudaStream_t stream) {
        mix<<<1, N, 0, stream>>>(x, 1);
        scatter<<<1, 1, 0, stream>>>(x, at);
        mix<<<1, N, 0, stream>>>(x, 2);
    });
    OK(cudaGraphLaunch(instantiate(graph), 0));
    REQUIRE(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

// Prints the time that a graph of 1,000 kernels takes to instantiate, and the least that it takes to launch and to run.
static void graph_many() {
    cudaGraph_t graph = mixes(ramp(N, 0), std::vector<int>(1000, 1));
    cudaGraphExec_t ready;
    double instantiating = seconds([&] { ready = instantiate(graph); }), launching = 1, running = 1;
    for (int round = 0; round < 100; round++) {
        double call = seconds([&] { OK(cudaGraphLaunch(ready, 0)); });
        launching = std::min(launching, call);
        running = std::min(running, call + seconds([&] { OK(cudaDeviceSynchronize()); }));
    }
    printf("%.1f ms to instantiate, %.1f us to launch, %.0f us to run\n", instantiating * 1e3, launching * 1e6, running * 1e6);
}
