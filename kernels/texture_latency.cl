// A texel holds the x and y of the next, 16 bits each.
int2 next(uint4 texel) {
    return (int2)(texel.x | texel.y << 8, texel.z | texel.w << 8);
}

kernel void chase(read_only image2d_t texels, sampler_t sampler, global int2 *end, uint reads) {
    int2 at = 0;
    for (uint read = 0; read < reads; read++) at = next(read_imageui(texels, sampler, at));
    *end = at;
}

// The same chain of arithmetic with no reads.
kernel void chase_nothing(read_only image2d_t texels, sampler_t sampler, global int2 *end, uint reads) {
    int2 at = (int2)(reads, 1);
    for (uint read = 0; read < reads; read++) at = next((uint4)(at.y, at.x, at.x, at.y));
    *end = at;
}
