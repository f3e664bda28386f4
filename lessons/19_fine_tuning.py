# %% [markdown]
# # 19. Fine-tuning
#
# **You will learn** what T5 changed in the paper's model, and how to teach a trained model something new:
# first by moving all of its weights, and then with a small adapter, whose gradient you derive.
#
# **In the paper:** nowhere. T5 is Raffel et al. (2020), and the adapter is LoRA (Hu et al., 2021).
# **You need:** lessons 08 and 17. T5 is a download of 240 MB, and needs `pip install -e ".[pretrained]"`.
# Without it, we train a tiny T5 of our own to start from.

# %%
import tempfile
from pathlib import Path

import numpy as np
from kit import Backward, Grads, agree, heading, new_figure, save, show

from autograd import Array, Tensor, gradcheck, no_grad, op
from minitransformer import Adam, UserError, load, ops, train
from minitransformer.data import prepare_files, toy
from minitransformer.decoding import Translator
from minitransformer.decoding.batches import padded
from minitransformer.model import Init, Pass
from minitransformer.pretrained import T5, t5

rng, PAIRS = np.random.default_rng(0), toy.splits()["train"]


def tiny_t5() -> Translator:
    """It learns to translate. Two more tasks teach it the lower-case words and the exclamation mark."""
    pairs = PAIRS[256:]  # the first 256 are for fine-tuning
    lines = [f"{english}\t{german}" for english, german in pairs]
    lines += [f"whisper: {english}\t{german.lower()}" for english, german in pairs[0::2]]
    lines += [f"shout: {english}\t{german.replace('.', '!')}" for english, german in pairs[1::2]]
    settings = {
        "steps": 400, "batch_tokens": 512, "valid_every": 0, "label_smoothing": 0, "optimiser": "muon",
        "schedule": "flat", "warmup": 30, "cooldown": 0.7, "lr_scale": 2, "weight_decay": 0.3,
    }  # fmt: skip
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(scratch, "pairs.tsv").write_text("\n".join(lines), encoding="utf-8")
        corpus = prepare_files(
            Path(scratch, "data"), Path(scratch, "pairs.tsv"), vocabulary=700, pair="en-de"
        )
        model = train(corpus, Path(scratch, "run"), settings, preset="toy", model=T5, progress=False)
    return Translator(model, corpus.vocabulary)


try:
    start, is_real = load("google-t5/t5-small", pair="en-de"), True
except UserError as reason:
    print(f"T5 is not to hand, so we train a tiny one.\nThe reason: {reason}")
    start, is_real = tiny_t5(), False
config, words = start.model.config, start.vocabulary

# %% [markdown]
# ## What T5 changed
#
# T5 is the paper's encoder and decoder. `t5-small` even has base's shape. It first learned to fill gaps in
# text from the web, which needs no pairs, and also many tasks, each named at the start of the source:
# "translate English to German: ". `pretrained/t5.py` lists what else differs. Two things are new to you.
#
# **RMSNorm** is lesson 06's layer norm without the mean and the bias: $z = x / \sigma$, with
# $\sigma = \sqrt{\text{mean}(x^2) + \epsilon}$. Of the three routes from $x_j$ to $z$, the one through the
# mean is gone. That leaves `dx = (dz - z * (dz * z).mean(axis=-1, keepdims=True)) / σ`.
#
# **Positions are a bias on the scores.** Nothing is added to the embeddings. Each head has a learned number
# for each *distance* from query to key, and adds it to their score. A sum hands its gradient to both terms.
# So each number gets the sum of dA over all pairs at its distance, as an embedding did over its places. Far
# distances are grouped into *buckets* that share a number, so a sentence can have any length.

# %%
heading("What T5 changed")
assert gradcheck(ops.rms_norm, rng.normal(size=(3, 5)), rng.normal(size=5))
assert gradcheck(ops.biased_attention, *rng.normal(size=(3, 2, 4, 3)), rng.normal(size=(4, 4)))

table = start.model.weights["encoder_positions"]  # (buckets, H)
buckets = t5.distance_buckets(41, 41, True, config.buckets, config.max_distance)[20]  # for query 20 of 41
figure, axes = new_figure(size=(7, 3.6))
axes.plot(np.arange(-20, 21), table.data[buckets], label=[f"head {head}" for head in range(config.heads)])
axes.set(title="What the encoder's heads have learned", xlabel="key's place less the query's", ylabel="bias")
figure.legend(loc="outside right center")
save(figure, "19_positions", "The bias that each head of the encoder gives a key, against its distance.")

# %% [markdown]
# Each head favours its own distances. In `t5-small`, some look just ahead, some just behind, and one anywhere
# but at the token itself. Without that table, the encoder ignores the order of the words, as in lesson 05.
# It cannot tell who did what, so two sentences with the same words get the same translation.

# %%
SENTENCES = ["The dog sees the old man.", "The old man sees the dog."]
news = "The committee, which met on Tuesday, rejected the plan for a second bridge."
if is_real:
    print(news, *start.translate([news]), sep="\n")
print("With the table:   ", *start.translate(SENTENCES, warn=False))
learned = table.data.copy()
table.data = np.zeros_like(learned)
print("Without the table:", *start.translate(SENTENCES, warn=False))
table.data = learned

# %% [markdown]
# ## Fine-tuning in full
#
# **Fine-tuning** is training that starts from trained weights. The loop is the same, with a low rate, so as
# not to wreck what is there. Our new task is a house style that T5 has never seen: German with no capitals,
# and an exclamation mark at the end. It gets 240 sentences of the toy grammar, once each.


# %%
def batch(pairs: list[tuple[str, str]]) -> list[Array]:
    sides = zip(*pairs, strict=True)
    return [padded([tuple(words.encode(text)) for text in side], words.symbols) for side in sides]


def copy_of_start(kind: type[T5]) -> T5:
    model = kind(config)
    model.weights.assign({**model.weights, **start.model.weights})
    model.trained_on = start.model.trained_on  # it holds the "translate English to German:"
    return model


def fine_tune(model: T5, rate: float) -> list[float]:
    """The loss on unseen sentences, every five steps."""
    adam, losses = Adam([x for x in model.parameters() if x.requires_grad]), []
    for step in range(STEPS + 1):
        if step % 5 == 0:
            with no_grad():
                loss = model.loss(*batch(unseen))
            losses.append(float(loss.unsmoothed) / loss.tokens)
        if step < STEPS:
            adam.zero_grad()
            loss = model.loss(*batch(examples[8 * step :][:8]))
            (loss.smoothed / loss.tokens).backward()
            adam.step(rate * min(1, (step + 1) / 4, (STEPS - step) / 15))  # a warm-up and a cool-down
    print(*Translator(model, words).translate([unseen[0][0], *[news] * is_real], warn=False), sep="\n")
    return losses


heading("Fine-tuning in full")
STEPS = 30
styled = [(english, german.lower().replace(".", "!")) for english, german in PAIRS[:256]]
examples, unseen = styled[:-16], styled[-16:]
print(f"{unseen[0][0]}\nshould be: {unseen[0][1]}\n")
curves = {"in full": fine_tune(copy_of_start(T5), 5e-4)}

# %% [markdown]
# ## A low-rank adapter
#
# That took a gradient and Adam's two means for every weight, and each new task leaves a whole new model. But
# a small task may need only a simple change to a matrix W (I, O): a few of lesson 08's *directions*. So
# **freeze** W, which means never to move it. Learn its change as a product of two thin matrices, A (I, r) and
# B (r, O). That has r directions at most, and r is called its *rank* (no relation to lesson 13's).
#
# $$ Y = X W + H B, \qquad H = X A . $$
#
# The adapter is two of lesson 03's linear layers in a row. Going back through the second, and then the first:
#
# $$ dB = H^\top dY, \qquad dH = dY B^\top, \qquad dA = X^\top dH, \qquad dX = dY W^\top + dH A^\top . $$
#
# No array here is as large as W, except W. But the gradient must still pass *through* W, to the layers below.
#
# B starts at 0, so that we begin with exactly the trained model. Then dH = 0, and A learns nothing in the
# first step. If A were 0 too, so would be H and dB, and neither would ever move.


# %%
@op
def low_rank(x: Array, a: Array, b: Array) -> tuple[Array, Backward]:
    """x A B. The engine adds its dx to the one through W."""
    rows = x.reshape(-1, len(a))  # (N, I)
    h = rows @ a  # (N, r)

    def backward(dy: Array) -> Grads:
        dy = dy.reshape(len(rows), -1)
        dh = dy @ b.T
        return (dh @ a.T).reshape(x.shape), rows.T @ dh, h.T @ dy

    return (h @ b).reshape(*x.shape[:-1], -1), backward


RANK = 8


class AdaptedNetwork(t5.FeedForward):
    """We adapt the second matrix of each feed-forward network, which writes to the residual stream."""

    def __init__(self, config: t5.T5Config, init: Init) -> None:
        super().__init__(config, init)
        self.a, self.b = init.glorot(config.d_ff, RANK), init.zeros(RANK, config.d_model)  # A is random

    def __call__(self, x: Tensor, run: Pass | None = None) -> Tensor:
        hidden = ops.linear(x, self.w1).relu()
        return ops.linear(hidden, self.w2) + low_rank(hidden, self.a, self.b)


class Adapted(T5):
    """T5, with ours in place of each feed-forward network."""

    feed_forward = AdaptedNetwork


heading("A low-rank adapter")
x = rng.normal(size=(2, 3, 5))
assert gradcheck(low_rank, x, rng.normal(size=(5, 2)), rng.normal(size=(2, 4)))
stuck = low_rank.raw(x, np.zeros((5, 2)), np.zeros((2, 4)))[1](np.ones((2, 3, 4)))
agree("with both at 0, neither gets a gradient", [abs(grad).max() for grad in stuck[1:]], [0, 0])

adapted = copy_of_start(Adapted)
for name, weight in adapted.weights.items():
    weight.requires_grad = name not in start.model.weights  # freeze all but A and B
curves["adapters"] = fine_tune(adapted, 2e-2)
counts = [start.model.parameter_count, adapted.parameter_count - start.model.parameter_count]
show("weights that learned", counts, columns=list(curves), style=",")
show("the loss on unseen sentences", list(curves.values()), list(curves), range(0, STEPS + 1, 5), ".2f")
agree("both began as the same model", curves["adapters"][0], curves["in full"][0], 1e-5)
assert all(curve[-1] < 0.2 * curve[0] for curve in curves.values())

# %% [markdown]
# Afterwards the adapter can be folded in, as W + A B. That is a plain T5 again, and it costs nothing to run.

# %%
merged = copy_of_start(T5)
for name, weight in merged.weights.items():
    if name.endswith(".w2"):
        weight.data += adapted.weights[f"{name[:-2]}a"].data @ adapted.weights[f"{name[:-2]}b"].data
with no_grad():
    loss = merged.loss(*batch(unseen))
agree(
    "folded in, it is the adapted model", float(loss.unsmoothed) / loss.tokens, curves["adapters"][-1], 1e-3
)

figure, axes = new_figure(size=(6, 3.6))
for (way, curve), count in zip(curves.items(), counts, strict=True):
    axes.plot(range(0, STEPS + 1, 5), curve, "o-", label=f"{way}: {count:,} weights")
axes.set(title="Learning a house style", xlabel="step", ylabel="loss on unseen sentences", ylim=(0, None))
axes.legend()
save(figure, "19_fine_tuning", "The loss on unseen sentences falls, both in full and with adapters.")

# %% [markdown]
# ## Things to try
#
# The first three need the real T5.
#
# 1. Look at what each fine-tuned model made of the sentence about the bridge. Did the style carry over, and
#    what was forgotten?
# 2. Set `RANK` to 1, and to 64. Then fine-tune in full at a rate of 1e-2. Which of the three does most harm?
# 3. Keep the model that is fine-tuned in full, and take the change in one `w2`. Plot its singular values,
#    from `np.linalg.svd`. Is its rank low?
# 4. `ops.linear` computes no dW for a frozen W. How much of the layer's arithmetic does that save?
# 5. Fine-tune on real data, with the commands in `docs/pretrained.md`. Why do they evaluate twice?
