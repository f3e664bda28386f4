// For the gradient of ops/embedding.py. Block b adds up the rows order[starts[b]] to order[starts[b + 1] - 1],
// always in that order, and puts their sum in row places[b] of the result.

#include "common.cuh"

KERNEL add_rows(const real* rows, const int* order, const int* starts, const int* places,
                float* result, int width, float scale) {
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * PACK, left = width - column;
    Pack sums = {};
    for (int i = starts[blockIdx.x]; i < starts[blockIdx.x + 1]; i++) {
        Pack d = load(rows + (size_t)order[i] * width + column, left);
        EACH(j, PACK) sums[j] += scale * d[j];
    }
    store(result + (size_t)places[blockIdx.x] * width + column, sums, left);
}
