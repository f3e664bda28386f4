# %% [markdown]
# # 9. Training
#
# **You will learn** every line of a training loop, and how to read its curves. You will train a Transformer
# to translate a small language, in a minute or less, and then look at what it has found out.
#
# **In the paper:** section 5. **You need:** lessons 07 and 08.

# %%
import inspect
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from kit import agree, heading, heat_map, new_figure, save, show

from autograd import Array, no_grad
from minitransformer import Adam, Config, Transformer, train
from minitransformer.data import Batch, batches, prepare_named, toy
from minitransformer.data.batching import micro_batches
from minitransformer.data.symbols import END, PAD, START
from minitransformer.model import Pass
from minitransformer.training import learning_rate
from minitransformer.training.loop import training_loop
from minitransformer.training.workers import Workers

# %% [markdown]
# ## A small language
#
# Real text takes minutes to learn, and must wait for lesson 11. Our *corpus*, or collection of sentence
# pairs, comes from a small grammar of English and German. You need no German, beyond three reasons why
# translating word for word fails:
#
# | The rule | English | German |
# |---|---|---|
# | An article depends on its noun and its role | the dog sees the dog | **der** Hund sieht **den** Hund |
# | After an opening adverb, the verb comes next | today the cat sleeps | heute **schläft** die Katze |
# | After "if" or "because", it comes last | if a cow sees a cat | wenn eine Kuh eine Katze **sieht** |
#
# Nobody will tell the model these rules, or which word means which. It gets only pairs of sentences.
#
# The pairs are split three ways. The model learns from the **training** split. We watch it on the
# **validation** split, which it never learns from, to tell learning from memorising. But we choose our
# settings by that split, which flatters it a little. So the **test** split is kept for one look at the end.

# %%
heading("A small language")
scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
corpus = prepare_named("toy", Path(scratch.name) / "data")  # writes the pairs, in a temporary folder
vocabulary = corpus.vocabulary  # turns text into token ids, and back
print("pairs:", ", ".join(f"{count:,} {split}" for split, count in corpus.pairs.items()))
for english, german in islice(zip(*corpus.text("valid"), strict=True), 3):
    print(f"\n  {english}\n  {german}")

# %% [markdown]
# ## From text to a batch
#
# Each word or punctuation mark here is one token. The vocabulary has V = 600, but most of those are spare
# pieces for spelling other words (lesson 11). A sentence becomes its ids and END, which is 3. Sentences are
# stacked into a batch, and the shorter ones are filled out with PAD, which is 0.


# %%
def to_ids(sentences: list[str]) -> Array:
    """(B, the greatest length)"""
    rows = [[*vocabulary.encode(sentence), END] for sentence in sentences]
    return np.array([row + [PAD] * (max(map(len, rows)) - len(row)) for row in rows])


def to_words(ids: Array) -> list[str]:
    return [piece.removeprefix("▁") for piece in vocabulary.pieces(ids)]  # ▁ marks the start of a word


heading("From text to a batch")
source = to_ids(["A cat sings.", "The dog sees a cow."])
target = to_ids(["Eine Katze singt.", "Der Hund sieht eine Kuh."])
show("source (B, S)", source, style="d")
show("the same, as tokens", [to_words(row) for row in source], style="")

valid_source, valid_target = map(to_ids, corpus.text("valid"))
its_target = corpus.split("valid").target.padded(np.arange(len(valid_target)))
agree("our validation batch is the library's", valid_target, its_target)

# %% [markdown]
# ## One step, slowly
#
# A step has four parts: find the loss, clear the old gradient, run backward, and let Adam move the weights.
#
# We can work out the first step by hand. The preset `toy` has D = 64, and multiplies the schedule of lesson
# 08 by an `lr_scale` of 0.4. With a warm-up of 100 steps, the rate at step 1 is
#
# $$ \eta = 0.4 \cdot 64^{-0.5} \cdot 1 \cdot 100^{-1.5} = 0.4 / (8 \cdot 1000) = 0.00005 . $$
#
# Adam's first step moves each weight $w_i$ by $\eta$, against the sign of its gradient $g_i$. A gradient is
# the change in the loss for each unit of change in the weight. So that move changes the loss by about
# $-\eta |g_i|$, and all the moves together change it by about
#
# $$ \Delta L = -\eta \sum_i |g_i| . $$
#
# Every term lowers the loss. That is all there is to learning: each weight helps a little, and they are many.

# %%
heading("One step, slowly")
config = Config.preset("toy", vocab_size=len(vocabulary), warmup=100, batch_tokens=512, steps=600)
model = Transformer(config)
print(f"{config.layers} layers a stack, of width {config.d_model}: {model.parameter_count:,} weights")
adam, rate = Adam(model.weights), learning_rate(1, config.d_model, config.warmup, config.lr_scale)

loss = model.loss(source, target)  # 1. forward
before = loss.smoothed / loss.tokens
adam.zero_grad()  # 2. clear
before.backward()  # 3. backward
adam.step(rate)  # 4. update

after = model.loss(source, target).smoothed / loss.tokens
predicted, change = -rate * abs(model.weights.grad).sum(), after.item() - before.item()
print(f"The loss goes from {before.item():.4f} to {after.item():.4f}.")
print(f"That is a change of {change:.4f}, and the gradient predicted {predicted:.4f}.")
agree("the rate is the one that we worked by hand", rate, 0.00005)
agree("the prediction holds to within 5%", change / predicted, 1, 0.05)

# %% [markdown]
# ## The loop
#
# Training is that step, repeated on one batch after another. The gradient of a batch is only an estimate of
# the gradient of the whole corpus, but many rough steps get further than a few exact ones.
#
# `batches` deals out the training pairs in a shuffled order, with up to `batch_tokens` target tokens at a
# time. When it has dealt them all, an **epoch** has passed, and it shuffles again. Lesson 11 builds it.
#
# Dropout needs a seed for its random choices, the `key` of lesson 06. We put the step in it, so that each
# step would drop different numbers. But `toy` has a dropout rate of 0, since its run is too short to memorise
# much. Real text gets 0.1 or more.
#
# One thing here is not in the paper. Each batch pulls its own way, so large steps keep the weights bouncing
# around the best place. A short run ends before the schedule has made them small. So our small presets add a
# **cool-down**: over the last part of the run, the rate fades to 0 in a straight line. `toy` has a `cooldown`
# of 0.3. Of our 600 steps, the first 420 get the schedule's full rate, and step 510 gets half of it.


# %%
def rate_at(step: int, config: Config) -> float:
    left = 1 - step / config.steps  # the share of the run that is still to come
    fade = left / config.cooldown if left < config.cooldown else 1
    return fade * learning_rate(step, config.d_model, config.warmup, config.lr_scale)


def training(model: Transformer) -> Iterator[tuple[int, float]]:
    """Train the model. After each step, give the step's number and its loss."""
    config, adam = model.config, Adam(model.weights)
    stream = batches(corpus.split("train"), config.batch_tokens, config.seed)
    for step in range(1, config.steps + 1):
        batch, _ = next(stream)  # a source (B, S) and a target (B, T). We ignore its place in the epoch
        loss = model.loss(batch.source, batch.target, key=(config.seed, step))
        mean_loss = loss.smoothed / loss.tokens
        adam.zero_grad()
        mean_loss.backward()
        adam.step(rate_at(step, config))
        yield step, mean_loss.item()


# %% [markdown]
# ## From our loop to the real one
#
# The paper's batches have 25,000 tokens, and all that the graph keeps for them may not fit in memory. But the
# loss is a sum over sentences, and the gradient of a sum is the sum of the gradients. So we can cut a batch
# into **micro-batches**, and call `backward` on each without clearing in between. That is **gradient
# accumulation**. Each must divide by the tokens of the *whole* batch, or a short micro-batch would count as
# much as a long one.


# %%
def accumulate(model: Transformer, batch: Batch, most_tokens: int) -> Array:
    """The gradient of the batch's mean loss, for all weights end to end."""
    model.weights.grad[...] = 0
    for micro_batch in micro_batches(batch, most_tokens):
        loss = model.loss(micro_batch.source, micro_batch.target)
        (loss.smoothed / batch.target_tokens).backward()
    return model.weights.grad.copy()


heading("From our loop to the real one")
batch, _ = next(batches(corpus.split("train"), config.batch_tokens))
whole, in_parts = accumulate(model, batch, most_tokens=10_000), accumulate(model, batch, most_tokens=100)
agree(
    f"{len(micro_batches(batch, 100))} micro-batches give the whole batch's gradient", in_parts, whole, 1e-4
)

# %% [markdown]
# Micro-batches need not wait for each other, so the library shares them among `workers`: the cores of your
# computer, or several GPUs, which it calls *ranks* (lesson 13). That is its only real change. Here is its
# loop, printed from the file that trains the paper's model. `accumulate_gradients` does the job of our
# `accumulate`, and `mark_changed` notes that the weights have moved.

# %%
print(inspect.getsource(training_loop))

# %% [markdown]
# From the same seed, three things should take the same steps: our loop, that one, and the library's `train`.
# `train` runs that loop, and fills a folder with a log and with *checkpoints*, saved copies of the weights.

# %%
short = replace(config, warmup=10, steps=10, valid_every=0)  # ten steps, with no pause to validate
our_losses = [loss for _, loss in training(Transformer(short))]

model = Transformer(short)
its_losses: list[Any] = []
stream = (batch for batch, _ in batches(corpus.split("train"), short.batch_tokens, short.seed))
training_loop(
    Workers(model),
    Adam(model.weights),
    zip(range(1, 11), stream, strict=False),
    schedule=lambda step: rate_at(step, short),
    after_step=lambda step, totals: its_losses.append(totals and totals.loss),
)
agree("ten steps of our loop give the losses of the library's", our_losses, its_losses, 1e-3)

run = Path(scratch.name) / "run"
train(corpus, run, short, threads=1, progress=False)
logged = [json.loads(line)["loss"] for line in (run / "log.jsonl").read_text().splitlines()]
agree("and those are the losses that `train` logs", its_losses, logged, 1e-3)

# %% [markdown]
# ## Watching it learn
#
# Now and then we stop to examine the model on the validation split. That needs no gradient, so `no_grad`
# tells the engine to record nothing. We take the loss, and we count how often the top logit is the right
# token, for each kind of word. Both use teacher forcing, so the earlier words are always right.
#
# We also let it translate. For that it must do without the teacher. We ask one question at a time, as in
# lesson 08, but now the model's own likeliest token becomes its next input. Lesson 10 improves on this.

# %%
# From the grammar's word lists: each German noun and verb with its English, and the German articles.
nouns = {german: english for english, german, _ in toy.NOUNS}
verbs = {german: english for verb in toy.VERBS for english, german in (verb.present, verb.participle)}
articles = {article for cases in toy.DECLENSION.values() for row in cases.values() for article, _ in row}
valid_words = np.array([to_words(row) for row in valid_target])  # (B, T)
kinds = {
    "nouns": np.isin(valid_words, list(nouns)),
    "verbs": np.isin(valid_words, list(verbs)),
    "articles": np.isin(np.char.lower(valid_words), list(articles)),
}


def examine(model: Transformer) -> list[float]:
    """The validation loss, then the share of each kind of word that the model gets right."""
    with no_grad():
        loss = model.loss(valid_source, valid_target)
        right = model.logits(valid_source, valid_target).data.argmax(axis=-1) == valid_target  # (B, T)
    return [loss.smoothed.item() / loss.tokens, *(right[places].mean() for places in kinds.values())]


def translate(model: Transformer, sentences: list[str]) -> list[str]:
    source, so_far = to_ids(sentences), np.full((len(sentences), 1), START)
    with no_grad():
        memory = model.encode(source, Pass())
        while so_far.shape[1] < 24 and not (so_far == END).any(axis=1).all():  # until every row has an END
            logits = model.project(model.decode(so_far, memory, source, Pass())[:, -1])  # (B, V)
            so_far = np.column_stack([so_far, logits.data.argmax(axis=-1)])
    return [vocabulary.decode(row[1 : [*row, END].index(END)]) for row in so_far.tolist()]


heading("Watching it learn")
ENGLISH = "Today the old dog has helped a cat."
GERMAN = "Heute hat der alte Hund einer Katze geholfen."
print(f"We will follow   {ENGLISH}\nwhich should be  {GERMAN}\n")
print("step  training  validation  translation")
model = Transformer(config)
losses, exams = [], {0: examine(model)}
for step, step_loss in training(model):
    losses.append(step_loss)
    if step % (25 if step < 200 else 100) == 0:
        exams[step] = examine(model)
        print(f"{step:4}  {step_loss:8.3f}  {exams[step][0]:10.3f} ", *translate(model, [ENGLISH]))

# %% [markdown]
# ## Reading the curves
#
# A loss means little without something to compare it with. Three levels are worth knowing:
#
# - An even guess among the V tokens costs $\log V$. An untrained model is somewhat worse, since its random
#   weights give it opinions. A first loss far above this is the sign of a mistake.
# - A model that reads nothing must give the same $p$ to every question. Its mean loss is then
#   $-\sum_v \bar q_v \log p_v$, where $\bar q$ is the mean of the wanted probabilities $q$ of lesson 08. That
#   is least at $p = \bar q$, which is just to know how common each token is. A run that stalls at this level
#   has not learned to read.
# - The floor of the smoothed loss, $-\sum_v q_v \log q_v$, is the least possible. With smoothing $s$, one
#   $q_v$ is $1 - s$ and the other V - 1 are $s / (V - 1)$.
#
# Each level is $-\sum_v p_v \log p_v$ for some probabilities $p$. That sum is called their *entropy*.


# %%
def entropy(p: Array) -> float:
    return float(-(p[p > 0] * np.log(p[p > 0])).sum())


heading("Reading the curves")
size, s = config.vocab_size, config.label_smoothing
tokens = corpus.split("train").target.tokens  # all the targets, end to end
shares = np.bincount(tokens, minlength=size) / len(tokens)  # (V,)
common = (1 - s) * shares + s * (1 - shares) / (size - 1)  # the mean of q, which is the best blind answer
levels = {
    "an even guess": entropy(np.full(size, 1 / size)),
    "knowing the common tokens": entropy(common),
    "the floor": entropy(np.array([1 - s] + [s / (size - 1)] * (size - 1))),
}
steps, results = list(exams), np.array(list(exams.values()))  # (exams, 1 + kinds)
compared = {"our model, at first": results[0, 0], **levels, "our model, now": results[-1, 0]}
show("loss for each token", np.array([list(compared.values())]).T, list(compared))
agree("the validation loss has come to within 0.2 of the floor", results[-1, 0], levels["the floor"], 0.2)
show("share of words right, by step", results[:, 1:].T, list(kinds), steps, ".0%")

figure, (left, right) = new_figure(1, 2, (10, 4))
left.plot(range(1, len(losses) + 1), losses, linewidth=0.8, label="training, batch by batch")
left.plot(steps, results[:, 0], "o-", markersize=4, label="validation")
for name, level in levels.items():
    left.axhline(level, color="grey", linestyle=":")
    left.text(config.steps, level - 0.08, name, ha="right", va="top", color="dimgrey")
left.set(xlabel="step", title="Smoothed loss, in nats a token", ylim=(0, None))
left.legend(loc=(0.42, 0.3))
for name, curve, colour in zip(kinds, results[:, 1:].T, ["C2", "C4", "C5"], strict=True):
    right.plot(steps, 100 * curve, "o-", markersize=4, color=colour, label=name)
right.set(xlabel="step", title="Validation words that are right, in %")
right.legend(loc="lower right")
save(figure, "09_curves", "The loss falls to near its floor, as nouns, verbs and articles are learned.")

# %% [markdown]
# The training loss jumps about, because every batch is different, and some steps do harm. The validation
# loss is of the same sentences each time, so judge by that. If it keeps rising while the training loss falls,
# the model has begun to memorise its training pairs: the overfitting of lesson 06.
#
# Now the one look at the test split. The model writes each sentence alone, and one wrong letter fails it.

# %%
sources, references = corpus.text("test")
outputs = translate(model, sources)
wrong = [row for row, output in enumerate(outputs) if output != references[row]]
print(f"\n{len(sources) - len(wrong)} of {len(sources)} test sentences are exactly right.")
for row in wrong[:2]:
    print(f"\n  source     {sources[row]}\n  model      {outputs[row]}\n  should be  {references[row]}")

# %% [markdown]
# ## The alignment that it learned
#
# To write "Katze", the decoder must find "cat", and its only way to the source is attention over the memory.
# A matching of words with their translations is called an **alignment**. We never gave the model one, and the
# loss does not mention attention. Did it find one anyway?
#
# We know the grammar's dictionary, so we can measure that. Take each position at which the decoder is about
# to write a noun or a verb. For each head, add up the weight that it puts on the English for that word.


# %%
def alignment(model: Transformer) -> Array:
    """(layers, H): the mean weight on the right English word."""
    source_words = np.array([to_words(row) for row in valid_source])  # (B, S)
    wanted = np.array([[(nouns | verbs).get(word, "?") for word in row] for row in valid_words])  # (B, T)
    matches = wanted[:, :, None] == source_words[:, None, :]  # (B, T, S)
    weights = cross_attention(model, valid_source, valid_target)  # (layers, B, H, T, S)
    return (weights * matches[:, None]).sum(axis=(1, 3, 4)) / matches.any(axis=-1).sum()


def cross_attention(model: Transformer, source: Array, target: Array) -> Array:
    weights = model.attention_weights(source, target)
    return np.array([weights[f"decoder.{layer}.cross_attention"] for layer in range(config.layers)])


heading("The alignment that it learned")
untrained = Transformer(config)
at_first, now = alignment(untrained), alignment(model)
rows, columns = [f"layer {n}" for n in range(config.layers)], [f"head {n}" for n in range(config.heads)]
show("weight on the right English word, before training", at_first, rows, columns, ".0%")
show("and after", now, rows, columns, ".0%")
layer, head = np.unravel_index(now.argmax(), now.shape)
assert now.max() > 3 * at_first.max()
print(f"\nchecked: head {head} of layer {layer} aligns over three times as well as any untrained head")

source, target = to_ids([ENGLISH]), to_ids([GERMAN])
figure, panels = new_figure(1, 2, (9, 4.8))
for axes, shown, title in zip(panels, (untrained, model), ("Before training", "After"), strict=True):
    weights = cross_attention(shown, source, target)[layer, 0, head]  # (T, S)
    heat_map(axes, weights, to_words(target[0]), to_words(source[0]), f"{title}: layer {layer}, head {head}")
figure.supylabel("the word about to be written")
figure.supxlabel("the word that is looked at")
save(figure, "09_alignment", "After training, a head looks from German words to their English.")
scratch.cleanup()

# %% [markdown]
# Read the picture row by row. Darker means more weight. If the two languages had one word order, an alignment
# would be a diagonal. But "geholfen" comes last in the German, and its English, "helped", is in the middle.
# See where its row looks. Then see where "einer" looks. It translates "a", but its ending depends on both
# "cat" and "helped".
#
# We drew the best head. Compare the others in the table: they need not be as tidy. The encoder has already
# mixed the words, so a fact about "dog" may be found at "old". And the heads share the work.
#
# From here on we use the library's `train`. The command `minitransformer demo` runs it on this corpus.
#
# ## Things to try
#
# 1. Take `adam.zero_grad()` out of the loop, and remove the checks that then fail. What is Adam given
#    now? Remember what the curve looks like, because everyone makes this mistake once.
# 2. Move `next(stream)` above the loop, to train on one batch only. Take out the checks again, and watch the
#    two losses part. (A model that *cannot* learn one batch by heart has a fault, so this is a good first
#    test of any new model.)
# 3. Add `label_smoothing=0` to `Config.preset`. The loss ends far lower. Are more words right?
# 4. Translate a sentence of known words in a form that the grammar never makes, such as "The dog." or one
#    with three clauses. Did the model learn German, or this corpus?
# 5. Try `heads=1` there, then `layers=1`. Does this small language need more? Compare the shares of words
#    right at step 125, as well as at the end.
# 6. Try `cooldown=0` there, with a few values of `seed`. How far above the floor does the loss end now?
