// ops/adam.py in one pass: four arrays are read, and three written.

#include "common.cuh"

KERNEL adam(float* w, const float* g, float* m, float* v, int size,
            float step_size, float correction, float new_in_m, float new_in_v, float epsilon) {
    size_t place = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) * 4;
    int left = size - place;
    auto weight = load<4>(w + place, left), gradient = load<4>(g + place, left);
    auto mean = load<4>(m + place, left), square = load<4>(v + place, left);
    EACH(j, 4) {
        mean[j] += new_in_m * (gradient[j] - mean[j]);
        square[j] += new_in_v * (gradient[j] * gradient[j] - square[j]);
        weight[j] -= step_size * mean[j] / (sqrtf(square[j] * correction) + epsilon);
    }
    store(w + place, weight, left);
    store(m + place, mean, left);
    store(v + place, square, left);
}
