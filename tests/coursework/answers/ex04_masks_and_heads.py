import numpy as np

from minitransformer.data.symbols import PAD
from minitransformer.ops import attention as given  # allowed in multi_head


def causal_mask(n):
    return np.tril(np.ones((n, n), bool))


def padding_mask(tokens):
    return np.not_equal(tokens, PAD).reshape(len(tokens), 1, 1, -1)


def masked_attention(a, b, c, visible):
    root = np.sqrt(a.shape[3])
    raw = np.einsum("bhtd,bhsd->bhts", a, b) / root
    odds = np.exp(raw - raw.max(3, keepdims=True)) * visible
    total = odds.sum(3, keepdims=True)
    s = np.divide(odds, total, out=np.zeros_like(odds), where=total > 0)
    out = np.einsum("bhts,bhse->bhte", s, c)

    def back(g):
        e = s * (np.einsum("bhte,bhse->bhts", g, c) - (g * out).sum(3, keepdims=True)) / root
        return e @ b, np.einsum("bhts,bhtd->bhsd", e, a), np.einsum("bhts,bhte->bhse", s, g)

    return out, back


def multi_head(x, m, ws, count, visible):
    visible = np.broadcast_to(visible, (len(x), count, x.shape[1], m.shape[1]))
    shares = zip(*(np.hsplit(w, count) for w in ws[:3]), np.vsplit(ws[3], count), strict=True)
    return sum(given(x @ q, m @ k, m @ v, visible[:, h])[0] @ o for h, (q, k, v, o) in enumerate(shares))


def sliding_window_attention(a, b, c, n):
    size = a.shape[2]
    return masked_attention(a, b, c, np.array([[t - n < s <= t for s in range(size)] for t in range(size)]))
