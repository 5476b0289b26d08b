// What the OpenCL programs that are recorded in tests share. Each checks its own results, and exits with 1 on a miss.

#define CL_TARGET_OPENCL_VERSION 200
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                   \
    do {                                                                     \
        if (!(condition)) {                                                  \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                         \
        }                                                                    \
    } while (0)
#define OK(call) REQUIRE((call) == CL_SUCCESS)
#define SET(kernel, index, value) OK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static inline cl_command_queue new_queue(cl_command_queue_properties properties) {
    cl_command_queue made = clCreateCommandQueue(context, device, properties, NULL);
    REQUIRE(made);
    return made;
}

static inline void start(void) {
    cl_platform_id platform;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
}

static inline cl_program from_source(const char *source) {
    return clCreateProgramWithSource(context, 1, &source, NULL, NULL);
}

// The program is released at once: its kernel keeps it alive.
static inline cl_kernel kernel_of(cl_program program, const char *name) {
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    REQUIRE(kernel);
    OK(clReleaseProgram(program));
    return kernel;
}

static inline cl_kernel build(const char *source, const char *options, const char *name) {
    cl_program program = from_source(source);
    OK(clBuildProgram(program, 0, NULL, options, NULL, NULL));
    return kernel_of(program, name);
}

// Holds first, first + 1, and so on.
static inline cl_mem ramp(cl_mem_flags flags, size_t count, int first) {
    int *values = malloc(count * sizeof(int));
    for (size_t i = 0; i < count; i++) values[i] = first + (int)i;
    cl_mem buffer = clCreateBuffer(context, flags | CL_MEM_COPY_HOST_PTR, count * sizeof(int), values, NULL);
    REQUIRE(buffer);
    free(values);
    return buffer;
}

static inline void launch(cl_kernel kernel, size_t global) {
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 0, NULL, NULL));
}

static inline int element(cl_mem buffer, size_t index) {
    int value;
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, index * sizeof(int), sizeof(int), &value, 0, NULL, NULL));
    return value;
}

static inline void mark_frame(void) {
    const char *library = getenv("KERNCASE_RECORD_LIBRARY");
    void (*frame)(void) = library ? (void (*)(void))dlsym(dlopen(library, RTLD_NOW), "kerncase_frame") : NULL;
    if (frame) frame();
}
