// A texel holds the x and y of the next, 16 bits each.
__device__ int2 next(uint4 texel) {
    return make_int2(texel.x | texel.y << 8, texel.z | texel.w << 8);
}

__global__ void chase(cudaTextureObject_t texels, int2 *end, unsigned reads) {
    int2 at = make_int2(0, 0);
    for (unsigned read = 0; read < reads; read++) {
        uint4 texel;
        // With integer coordinates, as in OpenCL; tex2D would add a conversion to each step.
        asm volatile("tex.2d.v4.u32.s32 {%0, %1, %2, %3}, [%4, {%5, %6}];"
                     : "=r"(texel.x), "=r"(texel.y), "=r"(texel.z), "=r"(texel.w) : "l"(texels), "r"(at.x), "r"(at.y));
        at = next(texel);
    }
    *end = at;
}

// The same chain of arithmetic with no reads.
__global__ void chase_nothing(cudaTextureObject_t, int2 *end, unsigned reads) {
    int2 at = make_int2(reads, 1);
    for (unsigned read = 0; read < reads; read++) at = next(make_uint4(at.y, at.x, at.x, at.y));
    *end = at;
}
