# %% [markdown]
# # 11. Real data
#
# **You will learn** how real text is cut into subwords and packed into batches. Then you will train a
# Transformer on it, and improve the result by averaging checkpoints.
#
# **In the paper:** sections 5.1 and 6.1. **You need:** lessons 09 and 10.
#
# This lesson downloads about 1 MB, trains for a few minutes, and keeps about 160 MB in `runs/lesson-11`. You
# can stop it with Ctrl-C, and run it again to go on. With no network, it makes do with lesson 10's model.

# %%
import os
import shutil
import tempfile
from collections import Counter
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np
import requests
from kit import agree, heading, new_figure, save, show
from safetensors.numpy import load_file

import minitransformer
from autograd import Array, no_grad
from minitransformer import Transformer, UserError
from minitransformer.data import Corpus, Vocabulary, batches, prepare_named
from minitransformer.data.download import cache_folder
from minitransformer.data.named import MULTI30K_URL
from minitransformer.decoding import bleu
from minitransformer.plots import plot_runs
from minitransformer.training import average

STEPS = int(os.environ.get("LESSON_STEPS", "1000"))  # raise it for a better model
FOLDER = Path("runs/lesson-11")

# %% [markdown]
# ## Subwords
#
# Our toy language had a hundred words or so. A real one has no end of them: names, numbers, and in German any
# two nouns joined together. With one token for each word, the table of embeddings would be huge, and would
# still lack tomorrow's words. With one for each letter, nothing is lacking, but sentences are five times as
# long, and attention's cost grows with the square of that.
#
# **Byte-pair encoding** (BPE) finds a middle way. Start with letters. Find the pair of neighbours that is
# most common in the training text, and *merge* it into a new token. Repeat until there are V tokens. Common
# words end up whole, and rare ones stay in pieces, called **subwords**.
#
# We mark the start of a word with _, so that the spaces can be put back. (The library's mark is the ▁ of
# lesson 09.) Take a text with "cat" 6 times, "hat" 5 times, "cow" 3 times, and "cats" and "hen" twice each:
#
#     merge       count             cat (6)    hat (5)    cow (3)    cats (2)     hen (2)
#                                   _ c a t    _ h a t    _ c o w    _ c a t s    _ h e n
#     a + t       6 + 5 + 2 = 13    _ c at     _ h at                _ c at s
#     _ + c       6 + 3 + 2 = 11    _c at                 _c o w     _c at s
#     _c + at     6 + 2     = 8     _cat                             _cat s
#     _ + h       5 + 2     = 7                _h at                              _h e n
#     _h + at     5                            _hat
#
# To cut up a new word, make the same merges in the same order. "Hats" was not in the text, but it becomes
# `_hat s`, with the same `s` as in "cats".


# %%
def merge(pieces: list[str], pair: tuple[str, str]) -> list[str]:
    merged: list[str] = []
    for piece in pieces:
        if merged and (merged[-1], piece) == pair:
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged


def learn_merges(text: str, count: int) -> list[tuple[str, str]]:
    words, merges = [list(f"_{word}") for word in text.split()], []
    for _ in range(count):
        ((pair, _),) = Counter(pair for word in words for pair in pairwise(word)).most_common(1)
        words = [merge(word, pair) for word in words]
        merges.append(pair)
    return merges


def our_pieces(word: str, merges: list[tuple[str, str]]) -> str:
    pieces = list(f"_{word}")
    for pair in merges:
        pieces = merge(pieces, pair)
    return " ".join(pieces)


def its_pieces(text: str, vocabulary: Vocabulary) -> str:
    return " ".join(vocabulary.pieces(vocabulary.encode(text))).replace("▁", "_")


heading("Subwords")
text = "cat " * 6 + "hat " * 5 + "cow " * 3 + "cats " * 2 + "hen hen"
merges = learn_merges(text, 5)
print("merges:", ", ".join(" + ".join(pair) for pair in merges))
small = Vocabulary.learn([text], 4 + 256 + 10 + 5)  # special tokens, bytes, our 10 characters, and 5 merges
for word in ["cat", "hats", "chat", "what", "oats"]:
    print(f"  {word:5} ->  {our_pieces(word, merges)}")
    assert our_pieces(word, merges) == its_pieces(word, small)
print("checked: the library's vocabulary cuts these words as ours does")

# %% [markdown]
# The library hands this job to the package SentencePiece, which is fast. It also keeps a token for each of
# the 256 bytes, written like `<0xE2>`. A file stores any character as one to four bytes, so a character that
# it has never met can still be spelled. As in the paper, one vocabulary serves both languages. That is what
# lets one table of embeddings serve both, and it makes a name easy to copy.

# %%
included = minitransformer.load("en-de-tiny")
print(f"\nwith the {len(included.vocabulary):,} tokens of en-de-tiny:")
for text in ["The dog is in the garden.", "Unbelievable photosynthesis", "Hundehüttendach", "\N{SNOWMAN}"]:
    print(" ", its_pieces(text, included.vocabulary))
    assert included.vocabulary.decode(included.vocabulary.encode(text)) == text
print("checked: each turns back into its text, even the last, which is a snowman in three bytes")

# %% [markdown]
# ## Getting the data
#
# **Multi30k** is 29,000 English descriptions of photographs, with German translations by people (Elliott,
# Frank, Sima'an and Specia, 2016; for research and education, not for commerce). The paper's corpus has 150
# times as many pairs. `prepare_named` fetches it, and drops pairs that are empty or too long. It learns 8,000
# tokens from the training split alone, and stores each sentence as ids.
#
# If the data cannot be had, the rest of the lesson still runs. It takes `en-de-tiny`, which has already
# learned from real text, and trains it a little further on the toy corpus. That is called *fine-tuning*.

# %%
NO_DATA = """To train on real text, connect to the internet and run this lesson again. Or fetch the files
train, val and test_2016_flickr, each as .en.gz and .de.gz, from data/task1/raw of
github.com/multi30k/dataset, and set the environment variable MINITRANSFORMER_DATA to their folder.

For now we go on with en-de-tiny, and fine-tune it on the toy corpus."""


def multi30k() -> Corpus:
    if (FOLDER / "data").exists():
        return Corpus(FOLDER / "data")
    files = os.environ.get("MINITRANSFORMER_DATA") or None  # None means a download
    try:
        if files is None:
            requests.head(MULTI30K_URL, timeout=3)  # to find out quickly if there is no network
    except requests.RequestException:
        if not any(cache_folder().glob("multi30k/*.gz")):  # from an earlier download
            raise UserError("the download address cannot be reached") from None
    return prepare_named("multi30k", FOLDER / "data", folder=files)


heading("Getting the data")
scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
try:
    corpus, folder, steps, start = multi30k(), FOLDER, STEPS, None
except (UserError, OSError) as error:  # `start` is the model to begin from
    print(f"Multi30k is not to hand: {error}.\n{NO_DATA}\n")
    folder, steps, start = Path(scratch.name), min(STEPS, 40), "en-de-tiny"
    corpus = prepare_named("toy", folder / "data", vocabulary=included.vocabulary)

real = start is None
split, (sources, references) = corpus.split("train"), corpus.text("valid")
lengths = split.target.lengths()  # (pairs,) in tokens, with END
print(f"{corpus.name}: {len(split):,} training pairs, with {lengths.sum():,} German tokens")
print(f"A sentence has {lengths.min()} to {lengths.max()} tokens, and {lengths.mean():.1f} on average.")
if real:
    known = set(corpus.vocabulary.decode(split.target.tokens).replace(".", " ").replace(",", " ").split())
    new = [set(line.replace(".", " ").replace(",", " ").split()) - known for line in references]
    print(f"{np.mean(list(map(bool, new))):.0%} of the validation sentences have a word that training lacks.")
    print("Subwords can still spell such words:")
    for word in [min(words) for words in new if words][:3]:
        print(" ", its_pieces(word, corpus.vocabulary))

# %% [markdown]
# ## Batching by length
#
# A batch is as wide as its longest sentence. Masks hide the padding, but the model still computes it. Take
# six sentences, three to a batch:
#
#     as they come   (3, 9, 4) and (10, 2, 8)    3·9 + 3·10 = 57 places for 36 tokens    37% padding
#     sorted         (2, 3, 4) and (8, 9, 10)    3·4 + 3·10 = 42 places for 36 tokens    14% padding
#
# So sort by length first. Then the batches differ in width, so we fill each to a number of *tokens* and not
# of sentences, and every step does about the same work. Two shuffles keep the training random. One comes
# before the sort, so that a sentence has new neighbours in each epoch. The other is of the batches, so that
# the model does not meet all the short sentences first.


# %%
def cut(order: Array, lengths: Array, batch_tokens: int) -> list[list[int]]:
    """Deal the sentences in this order into batches of at most `batch_tokens` real tokens."""
    plan: list[list[int]] = []
    room = 0
    for row in order:
        if lengths[row] > room:
            plan.append([])
            room = batch_tokens
        plan[-1].append(row)
        room -= lengths[row]
    return plan


def padding(batch_lengths: list[Array]) -> float:
    return float(1 - sum(map(np.sum, batch_lengths)) / sum(len(n) * n.max() for n in batch_lengths))


heading("Batching by length")
six = np.array([3, 9, 4, 10, 2, 8])
shares = [padding(np.split(order, 2)) for order in (six, np.sort(six))]
agree("the padding is what we worked by hand", shares, [0.37, 0.14], 0.005)

rng, source_lengths = np.random.default_rng(0), split.source.lengths()
shuffled = rng.permutation(len(split))
by_length = shuffled[np.lexsort((source_lengths[shuffled], lengths[shuffled]))]  # by target, then by source
plans = {"as they come": cut(shuffled, lengths, 1024), "sorted": cut(by_length, lengths, 1024)}
rng.shuffle(plans["sorted"])

sides = source_lengths, lengths
wasted = [[padding([side[rows] for rows in plan]) for side in sides] for plan in plans.values()]
show("padding in an epoch, with batches of 1,024 tokens", wasted, list(plans), ["source", "target"], ".1%")
epoch = takewhile(lambda item: item[1].epoch == 0, batches(split, 1024))
its_sizes = sorted(batch.target_tokens for batch, _ in epoch)
our_sizes = sorted(lengths[rows].sum() for rows in plans["sorted"])
agree(f"our {len(our_sizes)} batches have the sizes of the library's", our_sizes, its_sizes)

figure, panels = new_figure(1, 2, (9, 4), sharex=True, sharey=True)
for axes, (name, plan) in zip(panels, plans.items(), strict=True):
    top = 0
    for rows in plan[:4]:
        axes.barh(top, lengths[rows].max(), len(rows), align="edge", color="mistyrose")
        edges = top + np.arange(len(rows) + 1)
        axes.stairs(lengths[rows], edges, orientation="horizontal", fill=True, color="C0")
        top += len(rows) + 6
    axes.set(title=f"Four batches, {name}", xlabel="target tokens (blue) and padding (pink)")
panels[0].set(ylabel="one sentence in each row", yticks=[])
panels[0].invert_yaxis()
save(figure, "11_padding", "Batches as they come are about half padding, and sorted ones have almost none.")

# %% [markdown]
# ## Training
#
# Nothing here is new. This is the loop of lesson 09, with every gradient that you derived. The preset
# `tiny-paper` is the paper's model and recipe, at a size that suits a laptop:
#
# | | layers, encoder + decoder | D | d_ff | H | V | tokens in a batch | warm-up | steps |
# |---|---|---|---|---|---|---|---|---|
# | this run, on Multi30k | 4 + 4 | 128 | 256 | 4 | 8,000 | 2,048 | 600 | 1,000 |
# | the paper's base | 6 + 6 | 512 | 2,048 | 8 | 37,000 | 25,000 | 4,000 | 100,000 |
#
# Now and then `train` saves a **checkpoint**: the weights, Adam's $m$ and $v$, and its place in the data.
# That is all that it needs to go on as if it had never stopped. We ask for one every fiftieth of the run, and
# it keeps the last five. The preset plans 5,000 steps, and `stop_after` pauses it early, so that you can go
# on later.
#
# On Multi30k, it prints the smoothed loss, and also the **perplexity**, which papers more often give. That is
# $e^U$, where U is the loss *without* smoothing. An even guess among n tokens has $U = \log n$, so its
# perplexity is n. A perplexity of 20 says that the model is as unsure as if it had to choose among 20 tokens.
# It counts tokens, so compare it only within one vocabulary.

# %%
heading("Training")
run = folder / "run"
settings: dict[str, float] = {"save_every": max(1, steps // 50), "valid_every": max(5, steps // 5)}
settings["steps"] = max(steps, 5000)
if real:
    print(f"Training to step {steps:,}, in {run}. On two cores, 1,000 steps take 3 to 15 minutes.")
    print("You can stop with Ctrl-C. Run the lesson again, and it goes on from there.")
else:
    settings |= {"warmup": 10, "lr_scale": 0.05, "batch_tokens": 512}  # a short and gentle run
    print(f"Fine-tuning en-de-tiny for {steps} steps.")
try:
    preset = None if run.exists() else "tiny-paper"  # a run remembers its own
    minitransformer.train(
        corpus,
        run,
        settings,
        preset=preset,
        stop_after=steps,
        init_from=start,
        resume=run.exists(),
        progress=real,
    )
except KeyboardInterrupt:
    raise SystemExit("Stopped. Run the lesson again to go on.") from None
save(plot_runs([run]), "11_training", "The run's losses, learning rate and speed, step by step.")

# %% [markdown]
# Read the two losses as in lesson 09. Both are smoothed, but only training has dropout, which makes its task
# harder. Below them are the schedule of lesson 08, and the speed, which dips at each pause to validate.
#
# ## Averaging checkpoints
#
# Each step follows the gradient of one batch, so the weights jitter around the path that they should take.
# Say that the best value of a weight is 2, and the loss is $(w - 2)^2$. Three checkpoints have 2.3, 1.8 and
# 2.2, with losses of 0.09, 0.04 and 0.04. Their mean is 2.1, with a loss of 0.01. It beats them all, because
# their errors partly cancel. So the paper translates with the mean of its last five checkpoints.
#
# It is not certain to help. The mean is also *older* than the last checkpoint, and while the model is still
# learning fast, that can cost more than the jitter did. So we measure, on the validation split.


# %%
def valid_loss(weights: dict[str, Array]) -> float:
    """Unsmoothed, in nats a token."""
    model = Transformer(last.model.config, weights)
    epoch = takewhile(lambda item: item[1].epoch == 0, batches(corpus.split("valid"), 1024))
    with no_grad():
        losses = [model.loss(batch.source, batch.target) for batch, _ in epoch]
    return sum(float(loss.unsmoothed) for loss in losses) / sum(loss.tokens for loss in losses)


heading("Averaging checkpoints")
last = minitransformer.load(run / "model")  # `run` alone would mean its best on validation
paths = sorted((run / "checkpoints").glob("step-*.safetensors"))
saved = [{name: arrays[f"weights/{name}"] for name in last.model.weights} for arrays in map(load_file, paths)]
mean = {name: np.mean([weights[name] for weights in saved], axis=0) for name in last.model.weights}

shutil.rmtree(folder / "averaged", ignore_errors=True)  # of an earlier run of this lesson
saved_steps = average(run, folder / "averaged", last=len(paths))
averaged = minitransformer.load(folder / "averaged")
flat = np.concatenate(list(mean.values()), axis=None)
agree(f"our mean of {len(paths)} checkpoints is the library's", flat, averaged.model.weights.data, 1e-5)

losses = np.array([valid_loss(weights) for weights in [*saved, mean]])
labels = [*(f"step {step}" for step in saved_steps), "their mean"]
show("validation, unsmoothed", np.column_stack([losses, np.exp(losses)]), labels, ["loss", "perplexity"])
gain = losses[-2] - losses[-1]
print(f"The mean is {'better' if gain > 0 else 'worse'} than the last checkpoint, by {abs(gain):.3f} nats.")

figure, axes = new_figure(size=(6.5, 3.5))
axes.plot(saved_steps, losses[:-1], "o-", color="C3", label="each checkpoint")
axes.axhline(losses[-1], color="C0", label="the mean of their weights")
axes.set(xlabel="step", xticks=saved_steps, title="Validation loss, unsmoothed")
axes.legend()
save(figure, "11_averaging", "The validation loss of each checkpoint, and of the mean of their weights.")

# %% [markdown]
# ## How well does it translate?
#
# We score both models with the beam search and the BLEU of lesson 10, beside `en-de-tiny` as it came. Then
# the averaged model and `en-de-tiny` get three sentences: one like a photograph's caption, one from everyday
# talk, and one from the toy grammar.

# %%
heading("How well does it translate?")
count = min(len(sources), 2 * steps, 500)  # a short run gets a short exam
translators = {"last checkpoint": last, "averaged": averaged, "en-de-tiny": included}
outputs = [  # split=False: take each line whole, even if it has two sentences
    translator.translate(sources[:count], split=False, warn=False) for translator in translators.values()
]
scores = [[bleu(output, references[:count]).bleu] for output in outputs]
show(f"BLEU on {count} validation sentences of {corpus.name}", scores, list(translators), style=".1f")

for sentence in [
    "Two women in green jackets are sitting on a bench by a lake.",
    "I forgot to tell you that I can't come tomorrow.",
    "Today the old dog has helped a cat.",
]:
    print(f"\n{sentence}")
    for name in ("averaged", "en-de-tiny"):
        print(f"  {name:10}  {translators[name].translate([sentence])[0]}")
if real:
    print(f"\nThe model is yours to keep: minitransformer translate {folder / 'averaged'}")
scratch.cleanup()

# %% [markdown]
# A model is at home in the kind of text that it was trained on, and captions hardly ever say "I" or "you".
# Fine-tuning on a narrow kind can even make it forget the rest. So a BLEU score belongs to its test set. One
# on Multi30k's short, plain sentences cannot be compared with base's BLEU of 27.3 on news.
#
# That is the whole Transformer: text into subwords, subwords into batches, the model, its loss, every
# gradient, Adam, and the search. What lies between this run and the paper's is more data, larger numbers in
# the table above, and 12 hours on eight GPUs. Read the paper again now. You have built all of it.
# Lesson 12 moves the same model to a GPU.
#
# ## Things to try
#
# The first four need Multi30k, and the last needs the network.
#
# 1. Raise `STEPS` to 3,000, and run the lesson again. It goes on from where it was. Does averaging gain more?
#    Then go on to 5,000. Over those steps the learning rate cools down to 0. What is left for averaging?
# 2. When you have finished choosing, take your one look at the test split:
#    `minitransformer evaluate runs/lesson-11/averaged runs/lesson-11/data`. Why only one look?
# 3. Make a vocabulary of 1,000 tokens: `minitransformer prepare multi30k --vocab-size 1000 --out small`. Then
#    run `minitransformer train small --out runs/small --preset tiny-paper --stop-after 1000`, and compare
#    the two validation losses. Why would a lower loss for each token not make it the better model?
# 4. Run `minitransformer train runs/lesson-11/data --out runs/other --preset tiny-paper --stop-after 1000
#    --seed 1`. Load it with `minitransformer.load`, average its weights with those of `last`, and call
#    `valid_loss`. Why does averaging fail between two separate runs?
# 5. Learn a language of your own choice: `minitransformer prepare tatoeba --pair en-fr --out french`, then
#    `minitransformer train french --out runs/french --minutes 30`. That takes the preset `tiny`, with lesson
#    08's Muon. What did you have to tell it about French?
