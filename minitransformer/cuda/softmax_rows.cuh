// Softmax of one row, both ways, as in ops/softmax.py. A team of neighbouring threads shares the row.
// A team that has no row must still call these, with length 0, since its warp's shuffles wait for it.

const int TEAM = 8;

// A mask (B, H, T, S) that may be null. An axis that is broadcast has stride 0.
DEVICE const bool* mask_row(const bool* mask, size_t b, size_t h, size_t t, int by_b, int by_h, int by_t) {
    return mask ? mask + b * by_b + h * by_h + t * by_t : nullptr;
}

// y may be x.
template <class T>
DEVICE void softmax_row(const T* x, const bool* visible, T* y, int length, float scale) {
    int lane = threadIdx.x % TEAM;
    float top = LOWEST, sum = 0;
    for (int s = lane; s < length; s += TEAM)
        if (!visible || visible[s]) top = fmaxf(top, float(x[s]));
    top = over_lanes<TEAM>(top, Max());
    auto exponential = [&](int s) { return !visible || visible[s] ? __expf((float(x[s]) - top) * scale) : 0.0f; };
    for (int s = lane; s < length; s += TEAM) sum += exponential(s);
    float share = 1 / fmaxf(over_lanes<TEAM>(sum, Sum()), 1.0f);  // under 1 only if the whole row is masked
    for (int s = lane; s < length; s += TEAM) y[s] = T(exponential(s) * share);
}

// dx may be dy.
template <class T>
DEVICE void softmax_row_backward(const T* y, const T* dy, T* dx, int length, float scale) {
    int lane = threadIdx.x % TEAM;
    float dot = 0;
    for (int s = lane; s < length; s += TEAM) dot += float(dy[s]) * float(y[s]);
    dot = over_lanes<TEAM>(dot, Sum());
    for (int s = lane; s < length; s += TEAM) dx[s] = T(float(y[s]) * (float(dy[s]) - dot) * scale);
}
