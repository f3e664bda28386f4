// The gradient of ops/embedding.py. The host has sorted the positions by token: those that hold tokens[i]
// are order[starts[i]] to order[starts[i + 1] - 1]. A block adds up one token's rows, always in that order.

#include "common.cuh"

KERNEL embedding_backward(const real* dy, const int* order, const int* tokens, const int* starts,
                          float* dtable, int width, float scale) {
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * PACK, left = width - column;
    Pack sums = {};
    for (int i = starts[blockIdx.x]; i < starts[blockIdx.x + 1]; i++) {
        Pack d = load(dy + (size_t)order[i] * width + column, left);
        EACH(j, PACK) sums[j] += scale * d[j];
    }
    store(dtable + (size_t)tokens[blockIdx.x] * width + column, sums, left);
}
