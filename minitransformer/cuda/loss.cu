// ops/loss.py, from the logits on. A block takes one token's row, and writes boost * dz.
// The logits are floats, since GPT-2's lie near -100, where bf16 steps by 0.5.
// Rows hold `size` logits, then padding up to `stride`, which gets no probability and no gradient.

#include "common.cuh"

KERNEL cross_entropy(const float* logits, real* dz, const int* targets, float* losses, int size, int stride,
                     float on_target, float everywhere, float boost) {
    const float* z = logits + (size_t)blockIdx.x * stride;
    int target = targets[blockIdx.x], first = threadIdx.x * PACK, jump = blockDim.x * PACK;
    float z_target = z[target];

    // One pass finds both the maximum and Σ exp(z - maximum): when the maximum rises, the sum is scaled down.
    float top = LOWEST, sum = 0, z_sum = 0;
    for (int column = first; column < size; column += jump) {
        Pack values = load(z + column, size - column);
        float before = top;
        EACH(j, PACK) z_sum += values[j];
        EACH(j, PACK) if (column + j < size) top = fmaxf(top, values[j]);
        sum *= __expf(before - top);
        EACH(j, PACK) if (column + j < size) sum += __expf(values[j] - top);
    }
    float row_top = over_block(top, Max());
    float log_normaliser = row_top + logf(over_block(sum * __expf(top - row_top), Sum()));
    z_sum = over_block(z_sum, Sum());

    if (threadIdx.x == 0) {  // losses is (N, 2): smoothed, then not
        losses[2 * blockIdx.x] = log_normaliser - on_target * z_target - everywhere * z_sum;
        losses[2 * blockIdx.x + 1] = log_normaliser - z_target;
    }

    for (int column = first; column < stride; column += jump) {  // the row is still in the cache
        Pack values = load(z + column, size - column);
        EACH(j, PACK) {
            float p = __expf(values[j] - log_normaliser);
            float q = column + j == target ? everywhere + on_target : everywhere;
            values[j] = column + j < size ? boost * (p - q) : 0.0f;
        }
        store(dz + (size_t)blockIdx.x * stride + column, values, stride - column);
    }
}
