struct Particle { float3 position; float3 velocity; float mass; unsigned char bounces; };
struct Step { float dt; float3 force; };

__device__ float3 moved(float3 from, float3 along, float by) {
    return make_float3(from.x + along.x * by, from.y + along.y * by, from.z + along.z * by);
}

// One step under a constant force, above a floor at y = 0.
__global__ void advance(Particle *particles, Step step) {
    Particle *p = particles + blockIdx.x * blockDim.x + threadIdx.x;
    p->velocity = moved(p->velocity, step.force, step.dt / p->mass);
    p->position = moved(p->position, p->velocity, step.dt);
    if (p->position.y < 0) {
        p->position.y = -p->position.y;
        p->velocity.y = -p->velocity.y;
        p->bounces++;
    }
}
