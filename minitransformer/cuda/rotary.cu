// ops/rotary.py. A block turns one token's heads. With a `sign` of -1 it turns them back, for the gradient.

#include "common.cuh"

KERNEL rotate(const real* x, real* y, const float* turns, int x_stride, int length, int width, float sign) {
    size_t token = blockIdx.x;
    for (int column = threadIdx.x * PACK; column < width; column += blockDim.x * PACK) {
        Pack values = load(x + token * x_stride + column, width - column);
        Pack turn = load(turns + token % length * width + column, width - column);  // cos, sin, cos, sin, ...
        Pack turned;
        EACH(pair, PACK / 2) {
            float a = values[2 * pair], b = values[2 * pair + 1];
            float cosine = turn[2 * pair], sine = sign * turn[2 * pair + 1];
            turned[2 * pair] = a * cosine - b * sine;
            turned[2 * pair + 1] = a * sine + b * cosine;
        }
        store(y + token * width + column, turned, width - column);
    }
}
