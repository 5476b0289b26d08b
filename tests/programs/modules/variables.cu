// The source of the modules beside it, on which the recorder's search for variables is tested. With nvcc 13.0:
//   nvcc -arch=sm_90 -cubin variables.cu -o plain.cubin
//   nvcc -arch=sm_90 -fatbin -Xfatbin -compress-all --compress-mode=speed variables.cu -o lz4.fatbin
//   nvcc -arch=sm_90 -fatbin -Xfatbin -compress-all --compress-mode=size variables.cu -o zstd.fatbin

__constant__ int factor = 3;
__device__ int counter;
__device__ int *pointer = &counter;

__global__ void count(int *out) { *out = factor * *pointer + counter++; }
