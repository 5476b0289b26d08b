/*!
[config]
name: What a test can state
clc_version_min: 11
build_options: -D STEP=2
kernel_name: add_step
global_size: 4 0 0

[test]
name: integers wrap # 300 is 44, and 010 is 8
arg_out: 0 buffer uchar[4] 46 10 \ # continued
                           1 2
arg_in:  1 buffer uchar[4] 300 010 0xff 0

[test]
name: a pattern cycles over the lanes of a 3-vector
kernel_name: scale
global_size: 2 0 0
arg_in:  0 buffer float3[2] repeat 1.5 -0x1p-2
arg_out: 0 buffer float3[2] 3 -0.5 3 -0.5 3 -0.5 tolerance 1 ulp
arg_in:  1 float 2

[test]
name: special values
kernel_name: scale
global_size: 1 0 0
arg_in:  0 buffer float3[1] NaN -INFINITY 0.1
arg_out: 0 buffer float3[1] nan -inf 0.1001 tolerance 0.001
arg_in:  1 float 1

[test]
name: null is local memory or a null pointer
kernel_name: nulls
global_size: 1 0 0
arg_out: 0 buffer ulong[1] 18446744073709551615
arg_in:  1 buffer ulong[2] NULL
arg_in:  2 buffer int[1] NULL

[test]
name: an input may be written, and its type may differ
kernel_name: consume
global_size: 1 0 0
arg_out: 0 buffer float[1] 1
arg_in:  1 buffer float[1] 1

[test]
name: expected to differ
expect_test_fail: true
arg_out: 0 buffer uchar[4] repeat 9
arg_in:  1 buffer uchar[4] repeat 0

[test]
name: nothing to compare
arg_in: 0 buffer uchar[4] random
arg_in: 1 buffer uchar[4] random
!*/

kernel void add_step(global uchar* out, global uchar* in) {
    out[get_global_id(0)] = in[get_global_id(0)] + STEP;
}

kernel void scale(global float3* values, float factor) {
    values[get_global_id(0)] *= factor;
}

kernel void nulls(global ulong* out, local ulong* spare, global int* absent) {
    spare[1] = absent ? 0 : ULONG_MAX;
    out[0] = spare[1];
}

kernel void consume(global int* out, global int* in) {
    out[0] = in[0];
    in[0] = 0;
}
