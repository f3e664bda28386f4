# %% [markdown]
# # 18. Attention without the square
#
# **You will learn** to compute attention exactly, forward and backward, without ever holding its T × S
# weights. That is how today's models read a whole book, and how our GPU kernel works.
#
# **In the paper:** section 4 names the cost. The method is FlashAttention (Dao et al., 2022), on the running
# softmax of Milakov and Gimelshein (2018). **You need:** lessons 03 and 12, and neither a GPU nor a network.

# %%
import itertools
import time
import tracemalloc
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
from kit import Backward, Grads, agree, heading, new_figure, save, show

from autograd import Array, gradcheck, op
from minitransformer import ops

rng = np.random.default_rng(0)

# %% [markdown]
# ## The running softmax
#
# Lesson 03's attention keeps its weights P for the backward pass. For 100,000 tokens that is 10 billion
# numbers, in each head of each layer. Yet Q, K, V and Y, at a width of 64, have only 26 million together.
#
# Take one query, with scores $a_1, \dots, a_S$. Its output is a fraction:
#
# $$ y = \frac{\sum_s e^{a_s} v_s}{\sum_s e^{a_s}} . $$
#
# Call the top of the fraction `sums`, and the bottom `total`. Both are plain sums, so we could add a few keys
# at a time, and divide at the end. But $e^{89}$ is too large for a float32. Lesson 01 cured that by
# subtracting the largest score, and now we have not yet seen the largest. So we subtract the largest *so
# far*, `top`. When a later key raises it, every term already summed has had too little subtracted, and all by
# the same amount:
#
# $$ e^{a_s - \text{new}} = e^{a_s - \text{old}} \cdot e^{\text{old} - \text{new}} . $$
#
# So one multiplication, by that last factor `shrink`, puts a whole sum right. On the scores 100, 101 and 103,
# we try plain sums, then subtracting `top` alone, and then shrinking too.


# %%
def running(scores: Array, values: Array, subtract: bool, rescale: bool) -> float:
    top, total, sums = np.float32(-np.inf), np.float32(0), np.float32(0)
    for a, v in zip(scores, values, strict=True):
        new_top = max(top, a) if subtract else np.float32(0)
        shrink = np.exp(top - new_top) if rescale else 1
        top, total, sums = (
            new_top,
            total * shrink + np.exp(a - new_top),
            sums * shrink + np.exp(a - new_top) * v,
        )
    return float(sums / total)


heading("The running softmax")
scores, values = np.array([[100, 101, 103], [0, 10, 20]], np.float32)
with np.errstate(all="ignore"):
    found = [running(scores, values, *way) for way in [(False, False), (True, False), (True, True)]]
show("the output", found, columns=["plain sums", "top alone", "top and shrink"])
agree("with both, it is softmax", found[2], ops.softmax.raw(scores)[0] @ values, 1e-4)
assert np.isnan(found[0]) and abs(found[1] - found[2]) > 5

# %% [markdown]
# ## Tiles, and a backward pass that forgets
#
# One key at a time would be slow. So we take a **tile**: some queries by some keys, which is a small matrix
# product. Each query carries its `top`, `total` and `sums` from one tile of keys to the next.
#
# With A for the scores and c = 1 / √d_k, the backward pass of lesson 03 was
#
#     dV = Pᵀ dY       dP = dY Vᵀ
#     dA = P * (dP - (dP * P).sum(axis=-1, keepdims=True))
#     dQ = c dA K      dK = c dAᵀ Q
#
# The products are sums over queries or keys, so each tile can add its share. Two things stand in the way.
#
# 1. **We did not keep P.** We compute it again. For each query we save one number, the logarithm of softmax's
#    sum: $\log Z = \text{top} + \log \text{total}$. Then any tile of P is just $e^{A - \log Z}$.
# 2. **The sum in dA runs over a whole row.** But for one query, $dP_s = dy \cdot v_s$. So
#    $\sum_s dP_s P_s = dy \cdot \sum_s P_s v_s = dy \cdot y$. That needs no key at all.


# %%
def tiles(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


@op
def tiled_attention(q: Array, k: Array, v: Array, size: int = 128) -> tuple[Array, Backward]:
    """For one head: q (T, d_k), k (S, d_k), v (S, d_v)."""
    scale, pairs = q.shape[1] ** -0.5, list(itertools.product(tiles(len(q), size), tiles(len(k), size)))
    top, total = np.full((len(q), 1), -np.inf, q.dtype), np.zeros((len(q), 1), q.dtype)
    sums = np.zeros((len(q), v.shape[1]), q.dtype)
    for t, s in pairs:
        a = q[t] @ k[s].T * scale  # (size, size): nothing larger ever exists
        new_top = np.maximum(top[t], a.max(1, keepdims=True))
        shrink, e = np.exp(top[t] - new_top), np.exp(a - new_top)
        top[t], total[t] = new_top, total[t] * shrink + e.sum(1, keepdims=True)
        sums[t] = sums[t] * shrink + e @ v[s]
    y, log_z = sums / total, top + np.log(total)

    def backward(dy: Array) -> Grads:
        dq, dk, dv = map(np.zeros_like, (q, k, v))
        dot = (dy * y).sum(1, keepdims=True)  # (T, 1)
        for t, s in pairs:
            p = np.exp(q[t] @ k[s].T * scale - log_z[t])
            da = p * (dy[t] @ v[s].T - dot[t]) * scale
            dq[t] += da @ k[s]
            dk[s] += da.T @ q[t]
            dv[s] += p.T @ dy[t]
        return dq, dk, dv

    return y, backward


heading("Tiles, and a backward pass that forgets")
q, k, v = rng.normal(size=(5, 3)), rng.normal(size=(7, 3)), rng.normal(size=(7, 2))
for size in (1, 3, 100):  # 3 leaves a ragged tile at each edge
    assert gradcheck(tiled_attention, q, k, v, size)
    agree(
        f"tiles of {size} give attention", tiled_attention(q, k, v, size).data, ops.attention(q, k, v)[0].data
    )

# %% [markdown]
# It is no approximation: only the order of the sums has changed.
#
# ## Memory against length
#
# `tracemalloc` sees every array that NumPy makes. We take the most that is alive at once, over a forward and
# a backward pass of one head. Doubling the length should double ours, and multiply lesson 03's by 4.


# %%
def cost(attention: Callable[..., Any], length: int) -> tuple[float, float]:
    """Megabytes, and seconds."""
    q, k, v, dy = rng.standard_normal((4, length, 64), np.float32)
    tracemalloc.start()
    began = time.perf_counter()
    _, backward, *_ = attention(q, k, v)
    backward(dy)
    seconds, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6, seconds


heading("Memory against length")
LENGTHS, WAYS = [512, 1024, 2048, 4096], {"lesson 03's": ops.attention.raw, "tiled": tiled_attention.raw}
megabytes, seconds = np.array([[cost(way, n) for n in LENGTHS] for way in WAYS.values()]).transpose(2, 0, 1)
show("megabytes", megabytes, list(WAYS), LENGTHS, ".1f")
show("seconds", seconds, list(WAYS), LENGTHS)
slopes = np.log2(megabytes[:, -1] / megabytes[:, -2])
agree("memory grows as the square, or in a line", slopes, [2, 1], 0.3)

figure, axes = new_figure(size=(6, 3.6))
for name, row in zip(WAYS, megabytes, strict=True):
    axes.loglog(LENGTHS, row, "o-", label=name)
axes.set(title="The most memory at once, for one head", xlabel="tokens", ylabel="megabytes")
axes.set_xticks(LENGTHS, map(str, LENGTHS))
axes.set_xticks([], minor=True)
axes.legend()
save(
    figure,
    "18_memory",
    "Memory grows as the square of the length without tiles, and in step with it with them.",
)

# %% [markdown]
# The *time* still grows as the square, and making P again adds a seventh product to the six. On a GPU that is
# worth it. As lesson 12 showed, a card waits for its memory far more than for arithmetic, and a tile fits on
# the chip: making it again is quicker than fetching it.
#
# ## The same, in CUDA
#
# This is the forward kernel that the library trains with on a GPU. Pass over its arguments and the lines that
# find room for its tiles, and start at `for (int first_key`. To read it:
#
# - **The loop over tiles of queries is gone.** Each is a block of threads, `blockIdx.y`, and all run at once.
# - **`fill`** copies a tile into *shared memory*, which is on the chip, and which a block's threads share.
#   `__syncthreads` makes them wait for each other before any reads what another wrote.
# - **Four threads, called lanes, share a query's row.** `over_lanes` joins their maxima, or their sums.
# - **`sees(s)`** is the mask: may this query see key s?
#
# Find our four lines: `top`, `shrink`, `total` and `sums`.

# %%
heading("The same, in CUDA")
source = (files("minitransformer") / "cuda" / "attention.cu").read_text(encoding="utf-8")
start = source.index("KERNEL attention(")
print(source[start : source.index("\n}\n", start) + 2])

# %% [markdown]
# ## Things to try
#
# 1. Add a causal mask. Which tiles can be skipped altogether, and what share of the time does that save?
# 2. With another mask, a query may see no key of its first tile. What is `top - new_top` then? The kernel
#    starts `top` at `LOWEST`, which is -3e38, and not at -∞. How does that help?
# 3. Time tiles of 16, 128 and 4,096 at 4,096 tokens. What does each end cost?
# 4. The backward kernel, in `minitransformer/cuda/attention.cu`, has one block for a whole head. Suppose that
#    it had one for each tile of keys. Which of dQ, dK and dV would two blocks both want to add to?
# 5. The logits (N, V) are a huge array too. How would you tile the loss of lesson 08?
