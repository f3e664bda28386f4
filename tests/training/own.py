"""Models and optimisers as a user might write them."""

import numpy as np

from autograd import Module, Parameter, concatenate
from minitransformer import Adam, Config, Model, Optimiser, Transformer, ops
from minitransformer.data.symbols import START
from minitransformer.model import MultiHeadAttention
from minitransformer.tasks import Task


class Settings(Config):
    shift: float = -2.5
    window = 100
    causal: bool = True
    name: str = "x"
    sizes: tuple[int, ...] = (1, 2)


class Biased(MultiHeadAttention):
    def __init__(self, config, init):
        super().__init__(config, init)
        self.bias = init.zeros(config.d_k)  # the norm beside it has a `bias` too

    def attend(self, q, k, v, mask, run):
        return super().attend(q + self.bias, k, v, mask, run)


class Extended(Transformer):
    Config = Settings
    cross_attention = Biased

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.output_bias = Parameter(np.zeros(self.config.vocab_size))
        self.embedding.requires_grad = False

    def project(self, x):
        return super().project(x) + self.output_bias


class Convolution(Module):
    """It looks at the position before, and knows nothing of the cache."""

    def __init__(self, config, init):
        self.w = init.glorot(config.d_model, config.d_model)

    def __call__(self, x):
        return concatenate([x[:, :1] * 0, x[:, :-1]], axis=1) @ self.w


class Convolved(Transformer):
    feed_forward = Convolution


class BagOfWords(Model):
    def build(self, config, init):
        self.table = init.normal(config.vocab_size, config.d_model, std=0.3)

    def logits(self, source, target, key=None):
        before = np.column_stack([np.full(len(target), START), target[:, :-1]])
        x = self.table[before] + (self.table[source] * (source != 0)[..., None]).sum(1, keepdims=True) / 9
        return ops.linear(x.tanh(), self.table.T)


class Untidy(Optimiser):
    """State of every kind: made late, nested, random, transposed, and as views of another array."""

    def __init__(self, parameters, beta=0.9):
        super().__init__(parameters)
        self.beta, self.count, self.velocities, self.last = beta, np.int64(0), {}, None
        self.rng, self.rest = np.random.default_rng(0), Adam([p for p in self.parameters if p.ndim == 1])
        self.sums = np.zeros(4)
        self.half = (self.sums[:2],)

    def step(self, rate):
        self.count += 1
        self.half[0][...] += self.rng.random(2)
        self.rest.step(rate)
        for p in (p for p in self.parameters if p.ndim == 2):
            self.velocities[p] = np.asfortranarray(self.beta * self.velocities.get(p, 0) + p.grad)
            p.data -= rate * self.velocities[p] * self.sums.sum() / self.count * (self.last or [1])[0]
        self.last = [float(self.sums[0] % 1)]


class Momentum(Optimiser):
    velocity = None

    def step(self, rate):
        velocity = self.velocity or [0] * len(self.parameters)
        self.velocity = [0.9 * v + p.grad for v, p in zip(velocity, self.parameters, strict=True)]
        for p, v in zip(self.parameters, self.velocity, strict=True):
            p.data[...] -= rate * v


class Preferences(Task):
    """A sentence's own translation should be likelier than its neighbour's. The loss is a mean over pairs."""

    sharpness: float = 0.5

    def batches(self, split, epoch):
        pairs = self.data.split(split)
        order = np.random.default_rng((self.config.seed, epoch)).permutation(len(pairs))
        for rows in np.array_split(order, len(order) // 20):
            chosen, rejected = (pairs.target.padded(one) for one in (rows, np.roll(rows, 1)))
            yield {"source": pairs.source.padded(rows), "chosen": chosen, "rejected": rejected}

    def count(self, batch):
        return len(batch["source"])

    def loss(self, model, batch, key):
        chosen, rejected = (
            model.log_probabilities(batch["source"], batch[side], key).sum(1)
            for side in ("chosen", "rejected")
        )
        margin = self.sharpness * 0.1 * (chosen - rejected)
        return -margin.sigmoid().log().sum(), {
            "right": (margin > 0).sum(),
            "margin": margin.sum(),
            "rows": len(margin),
        }

    def validate(self, model, valid):
        return {"accuracy": valid.means["right"]}
