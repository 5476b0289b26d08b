// Everyday kernels, for everyday.py. With SKIP at 1, each leaves out the last tenth of its work.
#define SKIP 0
#define EACH(i) \
    int i = get_global_id(0); \
    if (SKIP && i >= get_global_size(0) / 10 * 9) return

typedef struct { float at; float force; int id; } Body;

kernel void scale(global const float *x, global float *y) { EACH(i); y[i] = 3 * x[i]; }

kernel void saxpy(global const float *x, global float *y, float a) { EACH(i); y[i] += a * x[i]; }

kernel void decay(global float *x) { EACH(i); x[i] *= 0.99999f; }

kernel void clear(global int *y) { EACH(i); y[i] = 0; }

kernel void row_sum(global const float *x, global float *y, int n) {
    EACH(i);
    float sum = 0;
    for (int j = 0; j < n; j++) sum += x[i * n + j];
    y[i] = sum;
}

kernel void gather(global const float *table, global const int *rows, global float *y) {
    EACH(i);
    y[i] = table[rows[i / 20] * 20 + i % 20];
}

kernel void histogram(global const int *rows, global int *counts) { EACH(i); atomic_inc(counts + rows[i % 10]); }

kernel void threshold(global const float *x, global uchar *y) { EACH(i); y[i] = x[i] > 2; }

kernel void every_other(global const float *x, global float *y) { EACH(i); y[2 * i] = x[i]; }

kernel void pull(global Body *bodies) { EACH(i); bodies[i].force = -bodies[i].at / 2; }

kernel void brightest(global const float *x, global float *y) { EACH(i); y[i] = fmax(y[i], x[i]); }

kernel void blend(global const float *x, global float *y, float kept) { EACH(i); y[i] = x[i] + kept * y[i]; }

kernel void halves(global float *x) { EACH(i); x[200 + i] = sqrt(fabs(x[i])); }
