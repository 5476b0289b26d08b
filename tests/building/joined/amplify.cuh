struct Settings { short skip; struct { float2 pair[2]; } inner; };

__global__ void amplify(float *y, Settings settings) { y[threadIdx.x] = GAIN * settings.inner.pair[1].y + settings.skip; }
