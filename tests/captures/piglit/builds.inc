#include "builds.h"

kernel void store(global int* out) { *out = ANSWER; }
