// ops/softmax.py, on x (B, H, T, S). A team of threads takes each row.

#include "common.cuh"
#include "softmax_rows.cuh"

DEVICE size_t team_row() { return ((size_t)blockIdx.x * blockDim.x + threadIdx.x) / TEAM; }

KERNEL softmax(const real* x, real* y, int rows, int heads, int queries, int length,
               const bool* mask, int by_b, int by_h, int by_t) {
    size_t row = team_row(), head = row / queries;
    const bool* visible = mask_row(mask, head / heads, head % heads, row % queries, by_b, by_h, by_t);
    softmax_row(x + row * length, visible, y + row * length, row < rows ? length : 0, 1.0f);
}

KERNEL softmax_backward(const real* y, const real* dy, real* dx, int rows, int length) {
    size_t row = team_row(), start = row * length;
    softmax_row_backward(y + start, dy + start, dx + start, row < rows ? length : 0, 1.0f);
}
