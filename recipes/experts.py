"""A mixture of experts: several feed-forward networks, of which a router gives each token only a few.

So the weights grow with `experts`, and the work only with `chosen` (Shazeer et al., 2017).

minitransformer train DATA --out RUN --model recipes/experts.py:Mixture --set experts=8
minitransformer train TEXT --out RUN --model recipes/experts.py:MixtureGPT
"""

import numpy as np

from autograd import Array, Backward, Module, Tensor, array_module, op, to_host
from minitransformer import Config, Transformer, UserError, ops
from minitransformer.model import FeedForward, Init, Pass
from minitransformer.pretrained import GPT2


class Settings(Config):
    experts: int = 4
    chosen: int = 2  # for each token
    balance: float = 0.01  # the weight of the loss that keeps every expert in use


@op
def scatter(values: Array, rows: Array, length: int) -> tuple[Array, Backward]:
    """Zeros (length, D), with `values` in these rows. Each value only moves, and so does its gradient."""
    y = array_module(values).zeros((length, values.shape[1]), values.dtype)
    y[rows] = values
    return y, lambda dy: (dy[rows],)


class Experts(Module):
    def __init__(self, config: Settings, init: Init) -> None:
        if not 1 <= config.chosen <= config.experts:
            raise UserError(f"chosen must be from 1 to experts={config.experts}, not {config.chosen}")
        self.config = config
        self.w_router = init.normal(config.d_model, config.experts, std=0.02)
        self.experts = [FeedForward(config, init) for _ in range(config.experts)]

    def __call__(self, x: Tensor, run: Pass) -> Tensor:
        config, xp = self.config, array_module(x.data)
        gates = ops.softmax(ops.linear(x, self.w_router).astype(self.w_router.data.dtype))  # (B, T, E)
        real = np.ones(x.shape[:2], bool) if run.padding_mask is None else run.padding_mask
        ranks = (-to_host(gates.data)).argsort(-1).argsort(-1)
        routed = (ranks < config.chosen) & real[..., None]  # (B, T, E). Padding goes to no expert

        # A token pays for its gate to each expert, in proportion to that expert's load (Fedus et al., 2022).
        # The load is taken within each sentence, so the loss does not depend on how threads share a batch.
        load = routed.sum(1, keepdims=True) / routed.sum((1, 2), keepdims=True)  # (B, 1, E)
        run.add_loss("balance", config.balance * config.experts * (gates * (load * real[..., None])).sum())

        tokens, gates = x.reshape(-1, config.d_model), gates.reshape(-1, config.experts).astype(x.dtype)
        y = 0 * tokens
        for number, expert in enumerate(self.experts):
            if len(rows := xp.asarray(np.flatnonzero(routed[..., number]))):
                update = expert(ops.embedding(tokens, rows)) * gates[rows, number : number + 1]
                y = y + scatter(update, rows, len(tokens))
        return y.reshape(x.shape)


class Mixture(Transformer):
    Config = Settings
    feed_forward = Experts


class GPTSettings(Settings, GPT2.Config):
    pass


class MixtureGPT(GPT2):
    Config = GPTSettings
    feed_forward = Experts
