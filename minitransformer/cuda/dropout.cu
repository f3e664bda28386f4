// ops/dropout.py. The same seed gives the same mask, so this kernel is its own backward pass.

#include "common.cuh"

KERNEL dropout(const real* x, real* y, int size, unsigned seed, float rate) {
    size_t place = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) * PACK;
    int left = size - place;
    store(y + place, dropped(load(x + place, left), place, seed, rate), left);
}
