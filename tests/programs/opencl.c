// Runs the scenes that its arguments name.

#include "common.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define N 256

static const char *const ADD =
    "kernel void add(global int *sum, global const int *term) { sum[get_global_id(0)] += term[get_global_id(0)]; }";

static cl_kernel adder(cl_mem sum, cl_mem term) {
    cl_kernel kernel = build(ADD, "", "add");
    SET(kernel, 0, sum);
    SET(kernel, 1, term);
    return kernel;
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

// Headers that are gone by the time of the launch, options, and every kind of plain argument.
static void basic(void) {
    mkdir("my headers", 0700);
    mkdir("my headers/deep", 0700);
    write_file("my headers/deep/scale.h", "#include \"../bias.h\"\n#define SCALE(x) ((x) * FACTOR + BIAS)\n");
    write_file("my headers/bias.h", "#define BIAS 7\n");
    REQUIRE(symlink("my headers", "headers") == 0);
    cl_kernel kernel = build("#include \"deep/scale.h\"\n"
                             "typedef struct { char a; int b; } pair;\n"
                             "kernel void scale(global int *out, global const int *in, global int *none, long zero,\n"
                             "                  local long *word, float2 shift, pair p, global int *nothing) {\n"
                             "    int i = get_global_id(0);\n"
                             "    if (get_local_id(0) == 0) *word = zero + p.a + p.b;\n"
                             "    barrier(CLK_LOCAL_MEM_FENCE);\n"
                             "    out[i] = SCALE(in[i]) + *word + (int)shift.y + (none || nothing);\n"
                             "}\n",
                             "-I headers -D FACTOR=3", "scale");
    const char *const made[] = {"headers", "my headers/bias.h", "my headers/deep/scale.h", "my headers/deep", "my headers"};
    for (int i = 0; i < 5; i++) REQUIRE(remove(made[i]) == 0);

    cl_mem out = ramp(CL_MEM_WRITE_ONLY, N, -N), in = ramp(CL_MEM_READ_ONLY, N, 0), none = NULL;
    cl_long zero = 0;
    cl_float2 shift = {{0.5f, 2.0f}};
    struct { char a; int b; } pair = {1, 10};
    SET(kernel, 0, out);
    SET(kernel, 1, in);
    SET(kernel, 2, none);
    SET(kernel, 3, zero);
    OK(clSetKernelArg(kernel, 4, 8, NULL));
    SET(kernel, 5, shift);
    SET(kernel, 6, pair);
    OK(clSetKernelArg(kernel, 7, sizeof(cl_mem), NULL));
    size_t offset = 32, global = N - 32, local = 32;
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, &local, 0, NULL, NULL));
    REQUIRE(element(out, 100) == 320);
    printf("scaled %d\n", element(out, 100));
}

static cl_mem part(cl_mem whole, size_t first, size_t count) {
    cl_buffer_region region = {first * sizeof(int), count * sizeof(int)};
    cl_mem made = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
    REQUIRE(made);
    return made;
}

static void buffers(void) {
    // The result shows whether the three arguments are the same memory.
    cl_kernel kernel = build("kernel void alias(global int *whole, global volatile int *again, global volatile int *part) {\n"
                             "    whole[get_global_id(0)] = 5;\n"
                             "    again[1024 + get_global_id(0)] = again[get_global_id(0)] + 1;\n"
                             "    part[get_global_id(0)] *= 2;\n"
                             "}\n",
                             "", "alias");
    cl_mem whole = ramp(0, 4096, 0), second = part(whole, 1024, 1024), third = part(whole, 2048, 1024);
    SET(kernel, 0, whole);
    SET(kernel, 1, whole);
    SET(kernel, 2, second);
    launch(kernel, 1);
    REQUIRE(element(whole, 0) == 5);

    launch(adder(third, part(whole, 3072, 1024)), 1024);
    REQUIRE(element(whole, 2049) == 2049 + 3073);

    static int on_host[N] = {40, 41};
    cl_mem hosted = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof on_host, on_host, NULL);
    cl_mem hidden = ramp(CL_MEM_HOST_NO_ACCESS, N, 1);
    launch(adder(hidden, hosted), N);
    launch(adder(hosted, hidden), N / 2);
    REQUIRE(element(hosted, 1) == 41 + 41 + 2);
}

static void images(void) {
    cl_uchar pixels[4][8][4];
    for (size_t i = 0; i < sizeof pixels; i++) ((cl_uchar *)pixels)[i] = (cl_uchar)(i * 2);
    cl_image_format bytes = {CL_RGBA, CL_UNSIGNED_INT8}, floats = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 4};
    cl_mem from = clCreateImage(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &bytes, &shape, pixels, NULL);
    static float result[4][8][4];
    cl_mem to = clCreateImage(context, CL_MEM_WRITE_ONLY | CL_MEM_COPY_HOST_PTR, &floats, &shape, result, NULL);
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, NULL);
    cl_kernel kernel = build("kernel void shift(read_only image2d_t from, sampler_t sampler, write_only image2d_t to) {\n"
                             "    int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
                             "    write_imagef(to, at, convert_float4(read_imageui(from, sampler, at + (int2)(1, 0))));\n"
                             "}\n",
                             "", "shift");
    SET(kernel, 0, from);
    SET(kernel, 1, sampler);
    SET(kernel, 2, to);
    size_t origin[3] = {0}, extent[3] = {8, 4, 1};
    OK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, extent, NULL, 0, NULL, NULL));
    OK(clEnqueueReadImage(queue, to, CL_TRUE, origin, extent, 0, 0, result, 0, NULL, NULL));
    REQUIRE(result[1][7][2] == pixels[1][7][2] && result[1][0][0] == pixels[1][1][0]);
}

// The launch waits for a user event, on a queue that is out of order, and another queue overwrites its result.
static void events(void) {
    cl_command_queue loose = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE);
    cl_mem sum = ramp(0, N, 0), term = ramp(0, N, 0), late = ramp(0, N, 1000), kept = ramp(0, N, 0);
    cl_kernel kernel = adder(sum, term);
    cl_event go = clCreateUserEvent(context, NULL), filled, added;
    size_t global = N, bytes = N * sizeof(int);
    OK(clEnqueueCopyBuffer(loose, late, term, 0, 0, bytes, 1, &go, &filled));
    OK(clEnqueueNDRangeKernel(loose, kernel, 1, NULL, &global, NULL, 1, &filled, &added));
    OK(clFlush(loose));
    OK(clEnqueueCopyBuffer(queue, sum, kept, 0, 0, bytes, 1, &added, NULL));
    OK(clEnqueueCopyBuffer(queue, late, sum, 0, 0, bytes, 0, NULL, NULL));
    // This one has no wait list, but stands behind the copies.
    launch(adder(kept, late), N / 2);
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    REQUIRE(element(kept, 3) == 3 + 1003 + 1003);

    cl_command_type type;
    cl_ulong began, ended;
    OK(clGetEventInfo(added, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL));
    OK(clGetEventProfilingInfo(added, CL_PROFILING_COMMAND_START, sizeof began, &began, NULL));
    OK(clGetEventProfilingInfo(added, CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL));
    REQUIRE(type == CL_COMMAND_NDRANGE_KERNEL && began <= ended);
    OK(clReleaseEvent(added));
}

// A launch that never runs, because the program exits before it sets the user event.
static void abandoned(void) {
    cl_kernel kernel = adder(ramp(0, N, 0), ramp(0, N, 0));
    launch(kernel, N / 2);
    cl_event never = clCreateUserEvent(context, NULL);
    size_t global = N;
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 1, &never, NULL));
}

// A hundred launches wait for one user event.
static void backlog(void) {
    cl_mem sum = ramp(0, N, 0);
    cl_kernel kernel = adder(sum, ramp(0, N, 1));
    cl_event go = clCreateUserEvent(context, NULL);
    OK(clEnqueueMarkerWithWaitList(queue, 1, &go, NULL));
    for (int i = 0; i < 100; i++) launch(kernel, N);
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    REQUIRE(element(sum, 0) == 100);
}

static void refused(void) {
    size_t global = N, local = 1 << 20;
    cl_kernel kernel = adder(ramp(0, N, 0), ramp(0, N, 0));
    printf("error %d\n", clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, 0, NULL, NULL));
}

static sem_t launched;

static void CL_CALLBACK launch_later(cl_event event, cl_int status, void *kernel) {
    REQUIRE(event && status == CL_COMPLETE);
    launch(kernel, N);
    sem_post(&launched);
}

static void callback(void) {
    cl_mem sum = ramp(0, N, 0);
    cl_kernel kernel = adder(sum, ramp(0, N, 5));
    cl_event go = clCreateUserEvent(context, NULL), done;
    sem_init(&launched, 0, 0);
    OK(clEnqueueMarkerWithWaitList(queue, 1, &go, &done));
    OK(clSetEventCallback(done, CL_COMPLETE, launch_later, kernel));
    OK(clSetUserEventStatus(go, CL_COMPLETE));
    OK(clFlush(queue));
    sem_wait(&launched);
    REQUIRE(element(sum, 1) == 7);
}

static void *add_often(void *kernel) {
    for (int i = 0; i < 5; i++) launch(kernel, N);
    return NULL;
}

// Four threads add to one buffer through one queue.
static void threads(void) {
    cl_mem sum = ramp(0, N, 0), term = ramp(0, N, 1);
    cl_kernel kernels[4];
    pthread_t running[4];
    for (int i = 0; i < 4; i++) kernels[i] = adder(sum, term);
    for (int i = 0; i < 4; i++) pthread_create(&running[i], NULL, add_often, kernels[i]);
    for (int i = 0; i < 4; i++) pthread_join(running[i], NULL);
    REQUIRE(element(sum, 1) == 1 + 20 * 2);
}

static void run_twice(cl_program program) {
    cl_kernel kernel = kernel_of(program, "twice");
    cl_mem values = ramp(0, N, 0);
    SET(kernel, 0, values);
    launch(kernel, N);
    REQUIRE(element(values, 4) == 8);
}

static void linked(void) {
    const char *name = "two.h";
    cl_program header = from_source("#define TWO 2\n");
    cl_program unit = from_source("#include \"two.h\"\nkernel void twice(global int *x) { x[get_global_id(0)] *= TWO; }");
    OK(clCompileProgram(unit, 0, NULL, "", 1, &header, &name, NULL, NULL));
    run_twice(clLinkProgram(context, 0, NULL, "", 1, &unit, NULL, NULL, NULL));
}

static cl_program compiled(const char *source, const char *options) {
    cl_program unit = from_source(source);
    OK(clCompileProgram(unit, 0, NULL, options, 0, NULL, NULL, NULL, NULL));
    return unit;
}

// A kernel and a library, which each define a macro and a function of their own.
static void link_with(const char *library, const char *options) {
    cl_program helper = compiled(library, options);
    cl_program units[] = {
        clLinkProgram(context, 0, NULL, "-create-library", 1, &helper, NULL, NULL, NULL),
        compiled("#ifndef K\n#define K 2\n#endif\nint times(int, int);\nstatic int k(void) { return K; }\n"
                 "kernel void twice(global int *x) { x[get_global_id(0)] = times(x[get_global_id(0)], k()); }", "-DONE=1"),
    };
    run_twice(clLinkProgram(context, 0, NULL, "", 2, units, NULL, NULL, NULL));
}

static void units(void) { link_with("#define K ONE\nint times(int a, int b) { return a * b * K; }", "-DONE=1"); }

// Units that would be wrong as one source.
static void clashing(void) {
    link_with("static int k(void) { return 1; }\nint times(int a, int b) { return a * b * k(); }", "-DONE=1");
    link_with("int times(int a, int b) { return a * b - ONE; }", "-DONE=0");
}

// Names its header through macros, and writes its binary to a file.
static void save(void) {
    FILE *file = fopen("factor.h", "w");
    REQUIRE(file && fputs("#define FACTOR (ONE + 1)\n", file) >= 0 && fclose(file) == 0);
    cl_program unit = compiled("#include TEXT(HOME/factor.h)\n"
                               "kernel void twice(global int *x) { x[get_global_id(0)] *= FACTOR; }",
                               "-I . -D ONE=1 -D HOME=. -D QUOTE(x)=#x -D TEXT(x)=QUOTE(x)");
    cl_program program = clLinkProgram(context, 0, NULL, "", 1, &unit, NULL, NULL, NULL);
    REQUIRE(remove("factor.h") == 0);
    size_t size;
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    unsigned char *code = malloc(size);
    OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof code, &code, NULL));
    OK(clReleaseProgram(program));
    OK(clReleaseProgram(unit));
    file = fopen("twice.cache", "w");
    REQUIRE(file && fwrite(code, size, 1, file) == 1 && fclose(file) == 0);
}

static void load(void) {
    static unsigned char room[1 << 22];
    const unsigned char *code = room;
    FILE *file = fopen("twice.cache", "r");
    REQUIRE(file);
    size_t size = fread(room, 1, sizeof room, file);
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &size, &code, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    run_twice(program);
}

static void shared(void) {
    cl_kernel kernel = adder(ramp(0, N, 0), ramp(0, N, 0));
    OK(clSetKernelArgSVMPointer(kernel, 1, clSVMAlloc(context, CL_MEM_READ_WRITE, N * sizeof(int), 0)));
    launch(kernel, N);
    OK(clFinish(queue));
}

// Six rounds of: add, add, add on half as many, double.
static void rounds(int marked) {
    cl_mem sum = ramp(0, N, 0);
    cl_kernel add = adder(sum, ramp(0, N, 1));
    cl_kernel twice = build("kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }", "", "twice");
    SET(twice, 0, sum);
    for (int round = 0; round < 6; round++) {
        if (marked) mark_frame();
        launch(add, N);
        launch(add, N);
        launch(add, N / 2);
        launch(twice, N);
    }
    printf("sum %d\n", element(sum, 0));
}

static void unmarked(void) { rounds(0); }
static void frames(void) { rounds(1); }

// The third launch writes far out of bounds.
static void fault(void) {
    cl_kernel kernel = build("kernel void scatter(global int *out, global const long *at) { out[*at] = 1; }", "", "scatter");
    cl_mem out = ramp(0, N, 2);
    SET(kernel, 0, out);
    const cl_long places[] = {1, 2, (cl_long)1 << 44};
    for (int i = 0; i < 3; i++) {
        cl_mem at = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof(cl_long), (void *)&places[i], NULL);
        SET(kernel, 1, at);
        launch(kernel, 1);
        OK(clFinish(queue));
    }
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// Prints the time of one launch that changes every element of a buffer.
static void change_all(size_t bytes) {
    cl_kernel kernel = build("kernel void flip(global int *x) { x[get_global_id(0)] ^= -1; }", "", "flip");
    cl_mem values = ramp(0, bytes / sizeof(int), 0);
    SET(kernel, 0, values);
    OK(clFinish(queue));
    double began = seconds();
    launch(kernel, bytes / sizeof(int));
    REQUIRE(element(values, 9) == ~9);
    fprintf(stderr, "%.1f ms\n", (seconds() - began) * 1e3);
}

static void medium(void) { change_all(5 << 20 | 4096); }
static void large(void) { change_all(256 << 20); }

// Prints the least time that setting two arguments and launching takes, while the queue stands still.
static void many(void) {
    cl_mem sum = ramp(0, N, 0), term = ramp(0, N, 0);
    cl_kernel kernel = adder(sum, term);
    launch(kernel, N);
    double best = 1;
    for (int batch = 0; batch < 300; batch++) {
        cl_event go = clCreateUserEvent(context, NULL);
        OK(clEnqueueMarkerWithWaitList(queue, 1, &go, NULL));
        double began = seconds();
        for (int i = 0; i < 100; i++) {
            SET(kernel, 0, sum);
            SET(kernel, 1, term);
            launch(kernel, N);
        }
        double each = (seconds() - began) / 100;
        if (each < best) best = each;
        OK(clSetUserEventStatus(go, CL_COMPLETE));
        OK(clFinish(queue));
        OK(clReleaseEvent(go));
    }
    printf("%.0f ns\n", best * 1e9);
}

// From here on, the recorder cannot wait for a launch.
static void pending(void) { REQUIRE(clCreateUserEvent(context, NULL)); }

// Writing a whole chunk of data would raise a fatal signal. The limit comes after the compiler has written its files.
static void small_files(void) {
    cl_mem sum = ramp(0, 1 << 20, 0);
    cl_kernel kernel = adder(sum, sum);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000000, 1000000}) == 0);
    launch(kernel, N);
    launch(kernel, N / 2);
    REQUIRE(element(sum, 3) == 12);
}

static void idle(void) {}
static void fail(void) { exit(42); }

int main(int count, char **names) {
#define SCENE(name) {#name, name}
    const struct { const char *name; void (*run)(void); } scenes[] = {
        SCENE(basic),   SCENE(buffers),  SCENE(images),  SCENE(events), SCENE(abandoned), SCENE(backlog),
        SCENE(refused), SCENE(callback), SCENE(threads), SCENE(linked), SCENE(units),     SCENE(shared),
        SCENE(frames),  SCENE(unmarked), SCENE(fault),   SCENE(medium), SCENE(large),     SCENE(many),
        SCENE(pending), SCENE(idle),     SCENE(fail),    SCENE(clashing), SCENE(save),     SCENE(load),
        SCENE(small_files), {NULL, NULL},
    };
    // A deadlock must fail a test, not hang it.
    alarm(120);
    start();
    for (int i = 1; i < count; i++) {
        int scene = 0;
        while (scenes[scene].name && strcmp(scenes[scene].name, names[i]) != 0) scene++;
        REQUIRE(scenes[scene].run);
        scenes[scene].run();
    }
    return 0;
}
