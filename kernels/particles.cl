typedef struct { float3 position; float3 velocity; float mass; uchar bounces; } Particle;
typedef struct { float dt; float3 force; } Step;

// One step under a constant force, above a floor at y = 0.
kernel void advance(global Particle *particles, Step step) {
    global Particle *p = particles + get_global_id(0);
    p->velocity += step.force * (step.dt / p->mass);
    p->position += p->velocity * step.dt;
    if (p->position.y < 0) {
        p->position.y = -p->position.y;
        p->velocity.y = -p->velocity.y;
        p->bounces++;
    }
}
