// ops/attention.py, for sentences that fit in shared memory. A block takes one head of one sentence.
//
// q, k, v, y and their gradients are (B, length, H, width), as the linear layers leave and want them, so
// nothing is copied to split or join the heads. The scores never leave the chip.

#include "common.cuh"
#include "softmax_rows.cuh"

typedef Values<float, 4> Four;
extern __shared__ Four shared[];

DEVICE int fours(int count) { return (count + 3) / 4; }

// One head's matrix in global memory.
template <class T>
struct Matrix {
    T* data;
    int rows, columns, stride;
    DEVICE void put(int row, int column, const Four& values) const {
        if (row < rows) store(data + row * stride + column, values, columns - column);
    }
};

template <class T>
DEVICE Matrix<T> this_head(T* array, int length, int heads, int width) {
    size_t b = blockIdx.x / heads, h = blockIdx.x % heads;
    return {array + (b * length * heads + h) * width, length, width, heads * width};
}

template <class T>
DEVICE Matrix<T> this_heads_weights(T* array, int queries, int keys) {
    return {array + (size_t)blockIdx.x * queries * keys, queries, keys, keys};
}

// A matrix in shared memory, filled up with zeros to whole blocks of 4 x 4. After every fourth row comes a
// gap, so that threads which read down a column of blocks meet different banks of the memory.
struct Tile {
    Four* data;
    int down, across;  // in blocks
    DEVICE Tile(Four* data, int rows, int columns) : data(data), down(fours(rows)), across(fours(columns)) {}
    DEVICE Four* row(int r) const { return data + r * across + r / 4; }
    DEVICE Four* end() const { return row(4 * down); }
    DEVICE void put(int r, int column, const Four& values) const { row(r)[column / 4] = values; }
};

DEVICE Tile fill(Four* room, Matrix<const real> from) {
    Tile tile(room, from.rows, from.columns);
    int packs = (tile.across + 1) / 2;
    for (int i = threadIdx.x; i < 4 * tile.down * packs; i += blockDim.x) {
        int r = i / packs, c = i % packs * PACK;
        Pack pack = load(from.data + r * from.stride + c, r < from.rows ? from.columns - c : 0);
        tile.put(r, c, {pack[0], pack[1], pack[2], pack[3]});
        if (c / 4 + 1 < tile.across) tile.put(r, c + 4, {pack[4], pack[5], pack[6], pack[7]});
    }
    return tile;
}

const bool AS_IT_IS = false, TRANSPOSED = true;

// result = a b. Each thread holds a block of 4 x 4 sums, so that it uses each value four times.
template <bool FLIP_A, bool FLIP_B, class Result>
DEVICE void product(Tile a, Tile b, Result result) {
    int down = FLIP_A ? a.across : a.down, inner = FLIP_A ? a.down : a.across;
    int across = FLIP_B ? b.down : b.across;
    for (int block = threadIdx.x; block < down * across; block += blockDim.x) {
        int m = block / across, n = block % across;
        Four sums[4] = {}, left[4], right[4];
        for (int k = 0; k < inner; k++) {
            EACH(r, 4) {
                left[r] = FLIP_A ? a.row(4 * k)[r * a.across + m] : a.row(4 * m)[r * a.across + k];
                right[r] = FLIP_B ? b.row(4 * n)[r * b.across + k] : b.row(4 * k)[r * b.across + n];
            }
            EACH(l, 4) EACH(i, 4) EACH(j, 4)
                sums[i][j] += (FLIP_A ? left[l][i] : left[i][l]) * (FLIP_B ? right[j][l] : right[l][j]);
        }
        EACH(i, 4) result.put(4 * m + i, 4 * n, sums[i]);
    }
}

// Shared memory has two rooms, each large enough for any of q, k and v. The scores come after them.
DEVICE Four* room(int number, int queries, int keys, int d_k, int d_v) {
    return shared + number * (Tile(shared, max(queries, keys), max(d_k, d_v)).end() - shared);
}

KERNEL attention(const real* q, const real* k, const real* v, real* y, real* weights,
                 int heads, int queries, int keys, int d_k, int d_v,
                 const bool* mask, int by_b, int by_h, int by_t) {
    Four *first = shared, *second = room(1, queries, keys, d_k, d_v);
    Tile p(room(2, queries, keys, d_k, d_v), queries, keys);

    Tile q_tile = fill(first, this_head(q, queries, heads, d_k));
    Tile k_tile = fill(second, this_head(k, keys, heads, d_k));
    __syncthreads();
    product<AS_IT_IS, TRANSPOSED>(q_tile, k_tile, p);  // Q Kᵀ
    __syncthreads();

    Tile v_tile = fill(first, this_head(v, keys, heads, d_v));
    for (int start = 0; start < queries; start += blockDim.x / TEAM) {
        int t = start + threadIdx.x / TEAM;
        const bool* visible = mask_row(mask, blockIdx.x / heads, blockIdx.x % heads, t, by_b, by_h, by_t);
        float* scores = (float*)p.row(t);
        softmax_row(scores, visible, scores, t < queries ? keys : 0, rsqrtf(d_k));
    }
    __syncthreads();

    product<AS_IT_IS, AS_IT_IS>(p, v_tile, this_head(y, queries, heads, d_v));  // Y = P V
    for (int i = threadIdx.x; i < queries * p.across; i += blockDim.x) {
        int t = i / p.across, s = i % p.across;
        this_heads_weights(weights, queries, keys).put(t, 4 * s, p.row(t)[s]);
    }
}

KERNEL attention_backward(const real* q, const real* k, const real* v, const real* weights, const real* dy,
                          real* dq, real* dk, real* dv, int heads, int queries, int keys, int d_k, int d_v) {
    Four *first = shared, *second = room(1, queries, keys, d_k, d_v);
    Tile p = fill(room(2, queries, keys, d_k, d_v), this_heads_weights(weights, queries, keys));
    Tile da(p.end(), queries, keys);

    Tile dy_tile = fill(first, this_head(dy, queries, heads, d_v));
    Tile v_tile = fill(second, this_head(v, keys, heads, d_v));
    __syncthreads();
    product<AS_IT_IS, TRANSPOSED>(dy_tile, v_tile, da);                          // dP = dY Vᵀ
    product<TRANSPOSED, AS_IT_IS>(p, dy_tile, this_head(dv, keys, heads, d_v));  // dV = Pᵀ dY
    __syncthreads();

    Tile q_tile = fill(first, this_head(q, queries, heads, d_k));
    Tile k_tile = fill(second, this_head(k, keys, heads, d_k));
    for (int start = 0; start < queries; start += blockDim.x / TEAM) {  // dP becomes dA / √d_k
        int t = start + threadIdx.x / TEAM;
        float* row = (float*)da.row(t);
        softmax_row_backward((float*)p.row(t), row, row, t < queries ? keys : 0, rsqrtf(d_k));
    }
    __syncthreads();

    product<AS_IT_IS, AS_IT_IS>(da, k_tile, this_head(dq, queries, heads, d_k));  // dQ = dA K / √d_k
    product<TRANSPOSED, AS_IT_IS>(da, q_tile, this_head(dk, keys, heads, d_k));   // dK = dAᵀ Q / √d_k
}
