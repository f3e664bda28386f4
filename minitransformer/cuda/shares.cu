// The sum of each column of shares (rows, width). Blocks that added into one row with atomicAdd would
// arrive in another order each time, and a run would not repeat bit for bit.

#include "common.cuh"

KERNEL add_shares(const float* shares, float* totals, int rows, int width) {
    int column = blockIdx.x * PACK, left = width - column;
    Pack sums = {};
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        Pack share = load(shares + (size_t)row * width + column, left);
        EACH(j, PACK) sums[j] += share[j];
    }
    EACH(j, PACK) sums[j] = over_block(sums[j], Sum());
    if (threadIdx.x == 0) store(totals + column, sums, left);
}
