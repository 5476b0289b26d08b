#pragma once
#include <cstdint>

struct Extent {
    int rows, columns;
};

enum class Mode : uint8_t { Add, Multiply };

struct View : Extent {
    const float *data;
    float weights[2];
    bool negate;
    struct { int64_t skip; } inner;
};
