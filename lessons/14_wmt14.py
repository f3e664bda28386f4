# %% [markdown]
# # 14. The paper's run
#
# **You will learn** every choice that stands between the model of lesson 07 and the paper's 27.3 BLEU, and
# how to make a long job safe to interrupt.
#
# **In the paper:** sections 5 and 6.1, and Table 2. **You need:** lessons 11 to 13.
#
#     python lessons/14_wmt14.py               says what the run needs, and starts nothing
#     python lessons/14_wmt14.py --rehearse    every stage, in a few minutes, with a tiny model and no GPU
#     python lessons/14_wmt14.py --prepare     only the data, on a cheap machine with no GPU
#     python lessons/14_wmt14.py --gpus 1      the real thing
#
# First run `pip install -e ".[wmt]"`. `--help` has the other flags, and `docs/wmt14.md` says more.

# %%
import shutil
from contextlib import nullcontext
from pathlib import Path

import kit
import numpy as np
from kit import agree, heading, in_notebook, new_figure, save
from paper_run.command_line import explained, read_job
from paper_run.job import Job, describe_needs, rehearsal_files
from paper_run.pace import HOST_SECONDS, describe_pace, estimated_seconds, timed_seconds
from paper_run.published import Translation
from paper_run.report import write_report

from autograd import plain_ops
from minitransformer import UserError, load, train
from minitransformer.data import Corpus, prepare_named
from minitransformer.data.disk import require_room
from minitransformer.data.text import read_lines
from minitransformer.decoding import bleu, paper_bleu
from minitransformer.model.devices import card_count
from minitransformer.scoring.bleu import Score
from minitransformer.scoring.moses_bleu import paper_tokeniser
from minitransformer.system import writing
from minitransformer.training import average, learning_rate
from minitransformer.training.checkpoints import checkpoint_step, list_checkpoints
from minitransformer.training.parallel import find_group
from minitransformer.training.parallel.nccl import require_gpus

FLAGS: list[str] = []  # in a notebook, put them here: ["--rehearse"]
RECIPES = Path(kit.__file__).resolve().parents[1] / "recipes"

with explained():
    group = find_group()  # lesson 13's ranks. There is only rank 0, unless MPI started this script
    job = read_job(FLAGS if in_notebook() else None, RECIPES)  # your flags, the settings and the folders

# %% [markdown]
# ## The recipe
#
# The settings are in `recipes/`, one file for each of the paper's four models. For base:
#
# - **25,000 target tokens in each step**, or *update*, over all GPUs together. By lesson 13, the number of
#   GPUs then changes only the time, and which values dropout hits. A much smaller batch gives a noisier
#   gradient, which this learning rate does not suit.
# - **100,000 updates.** That is 2.5 billion target tokens, or roughly 18 passes over the English-German data.
# - **4,000 steps of warm-up**, for the reason that you saw in lesson 08. Then the rate falls as 1/√step.
# - **Dropout 0.1 and label smoothing 0.1.** In the paper's Table 3, leaving out dropout costs 1.2 BLEU, and
#   leaving out smoothing 0.5.
# - **16-bit numbers**, where the card has them. The paper used 32. It is a departure that we make for speed.
#
# Before anything starts, we say what it will take. To learn after three hours that the disk is too small is
# the expensive way.

# %%
heading("The recipe")
paper = job.papers_config
steps = np.arange(1, paper.steps + 1)
rates = np.array([learning_rate(int(step), paper.d_model, paper.warmup, paper.lr_scale) for step in steps])
agree("the rate peaks at 1 / sqrt(d_model * warmup)", rates.max(), (paper.d_model * paper.warmup) ** -0.5)

if group.rank == 0:
    figure, axes = new_figure(size=(7, 3.2))
    axes.plot(steps, rates)
    first_averaged = [*range(0, paper.steps, paper.save_every), paper.steps][-paper.keep_checkpoints]
    axes.axvspan(0, paper.warmup, color="tab:orange", alpha=0.25, label="warm-up")
    axes.axvspan(first_averaged, paper.steps, color="tab:green", alpha=0.25, label="checkpoints are averaged")
    axes.set(title=f"The paper's run of {job.size}", xlabel="step", ylabel="learning rate", ylim=(0, None))
    axes.legend(loc="upper center")
    save(figure, "14_recipe", "The learning rate rises through a short warm-up, and then falls slowly.")

# %% [markdown]
# ## How many cards?
#
# The paper had eight, but one of today's best does the work of dozens of theirs. Is eight of those eight
# times as fast? An update has two costs, which run side by side, so the larger one sets the pace:
#
# - **The cards' arithmetic.** For each token, a weight is in one product going forward and two going back.
#   Each is a multiplication and an addition, so an update of base is 6 · 63 million · 25,000 = 9.5 trillion
#   operations. At 250 trillion a second, a third of its best, an H100 needs 38 ms. R cards divide that by R.
# - **Python's time to queue the kernels**, as in lesson 12. An update has 400 kernels, however few its tokens
#   are. We put that at 20 ms, and *every* rank spends it. R does not divide it at all.
#
# Once a card finishes its share faster than Python can ask for it, another card adds only to the bill. On a
# slow card that point is far off. These rates are guesses, and they leave out the all-reduce. So before a
# real run, we time a few updates on your own cards.

# %%
heading("How many cards?")
print(f"Estimates for {job.size} on H100s, if Python needs {1000 * HOST_SECONDS:.0f} ms an update:")
for cards in (1, 2, 4, 8):
    hours = paper.steps * estimated_seconds(paper, cards, 250e12) / 3600
    print(f"  {cards} of them: {hours:4.1f} hours, so you pay for {cards * hours:4.1f}")

# %% [markdown]
# ## Stage 1: the data
#
# WMT14 was a contest in translation, in 2014. Its English-German text is 4.5 million pairs, from the European
# Parliament, the web, and news commentary. It is dirty. Some pairs have an empty side, some have English on
# both, and some do not belong together. `prepare_named` drops those that it can spot, and counts them. As in
# lesson 11, it learns one vocabulary for both languages, here of 37,000 subwords.
#
# We validate on newstest2013 and test on newstest2014, which are about 3,000 sentences of news each. Those
# two are never cleaned: to drop the hard sentences would be to raise the score.
#
# None of this needs a GPU, so do not pay for one meanwhile: run `--prepare` elsewhere, and copy the folder.
#
# Each stage follows one rule: **a file gets its name only when it is whole.** So after any crash, the same
# command can tell from the disk how far it came. Training looks at its checkpoints, and translating counts
# its lines. For the other stages, it is enough that the result exists.


# %%
def get_data(job: Job) -> None:
    if job.has_data():
        print(f"already done: {job.data}")
    elif job.rehearse and (files := rehearsal_files(job)) is None:
        print("WMT14 is not to hand. The toy corpus takes its place.")
        prepare_named("toy", job.data)
    else:  # a download that was cut off goes on from where it stopped
        folder, vocabulary = (files, 2000) if job.rehearse else (job.files, None)
        prepare_named("wmt14", job.data, pair=job.pair, folder=folder, vocabulary=vocabulary)
    print(", ".join(f"{count:,} pairs in {split}" for split, count in Corpus(job.data).pairs.items()))


# %% [markdown]
# ## Stage 2: training
#
# This is the trainer of lesson 11. With `resume`, it goes on from its last checkpoint, even on another number
# of GPUs.
#
# Every 1,500 steps it prints the BLEU of some validation sentences, and under that what published runs had
# reached. Look at step 6,000. A run that is far behind by then says so, and is not worth finishing.


# %%
def get_trained(job: Job) -> None:
    if job.is_trained():
        print(f"already done: {job.run}")
    else:
        train(job.data, job.run, job.settings, preset=job.size, task=Translation, resume=True, **job.hardware)


# %% [markdown]
# ## Stage 3: averaging
#
# At the end, the rate is still a fifth of its peak, so the weights still jitter around a good place. The
# mean of the last few checkpoints lies nearer the middle, as in lesson 11. The paper takes 5 for base and 20
# for big, saved ten minutes apart. For base, that was 1,500 steps. Your machine is faster, so we count the
# steps, and not the minutes.
#
# The average's name has the last step in it. So if you train further, the old one is not taken for the new.


# %%
def get_average(job: Job) -> Path:
    model, checkpoints = job.folder / f"model-{job.step()}", list_checkpoints(job.run)
    if model.exists():
        print(f"already done: {model}")
    else:
        average(job.run, model, last=len(checkpoints))  # a run keeps only those that are to be averaged
    print(f"the mean of steps {', '.join(str(checkpoint_step(path)) for path in checkpoints)}")
    return model


# %% [markdown]
# ## Stage 4: translating
#
# Beam 4 and α = 0.6, as in lesson 10. The paper chose those on newstest2013. So should you, if you change
# them: a test set that has been used for choosing is no longer a test. (A rehearsal on a CPU takes beam 1.)


# %%
def get_translations(job: Job, model: Path) -> list[str]:
    sources, file = Corpus(job.data).text("test")[0], model.with_name(f"{model.name}.{job.language}")
    outputs = list(read_lines(file)) if file.exists() else []
    if len(outputs) == len(sources):
        print(f"already done: {file}")
        return outputs
    translator = load(model, "cuda" if job.gpus else "cpu")
    while len(outputs) < len(sources):  # in parts, so that little is lost if it is cut off
        outputs += translator.translate(
            sources[len(outputs) :][:1001], job.beam, alpha=0.6, split=False, warn=False
        )
        writing.write_bytes(file, "".join(f"{line}\n" for line in outputs).encode())
        print(f"{len(outputs):,} of {len(sources):,} sentences")
    return outputs


# %% [markdown]
# ## Stage 5: two scores
#
# BLEU counts matching runs of words, so it depends on what a word is. The paper cut both texts into words
# with the program Moses, and then split them at hyphens too. "US-Präsident" becomes three words, so getting
# it right earns three words, two pairs and a triple. Lesson 10's sacreBLEU cuts in one fixed way, so that
# scores can be compared. One published model scores 29.0 in the paper's way, and 27.5 in sacreBLEU.
#
# So we report both. Set only the **paper's** kind beside the paper's number, and only **sacreBLEU** beside
# anyone else's. Published sacreBLEU for base on this data runs from 24.4 to 27.3.


# %%
def get_scores(job: Job, outputs: list[str]) -> tuple[Score, Score]:
    corpus = Corpus(job.data)
    references = corpus.text("test")[1]
    sacre, papers = bleu(outputs, references), paper_bleu(outputs, references, job.language)
    return sacre.of_split(corpus, "test"), papers.of_split(corpus, "test")


def all_stages(job: Job) -> None:
    """Under MPI every rank runs this script. All of them train, and rank 0 does the rest."""
    if group.rank == 0:
        heading("Stage 1: the data")
        get_data(job)
    job.wait_for_data()
    heading("Stage 2: training")
    get_trained(job)
    if group.rank == 0:
        heading("Stage 3: averaging")
        model = get_average(job)
        heading("Stage 4: translating")
        outputs = get_translations(job, model)
        heading("Stage 5: two scores")
        print(write_report(job, model, outputs, *get_scores(job, outputs)))
    group.all_gather(None, patient=True)  # the other ranks wait here for rank 0


# %% [markdown]
# ## Fail early
#
# Stages 3 to 5 come after hours of paid time, and a missing package could stop any of them. So before the
# real run, we take the toy corpus through all five stages, on the same GPUs.


# %%
def try_everything(job: Job) -> None:
    trial = job.as_trial()
    if group.rank == 0:
        shutil.rmtree(trial.out, ignore_errors=True)
        prepare_named("toy", trial.data)
    all_stages(trial)
    if group.rank == 0:
        shutil.rmtree(trial.out)


def check_gpus(job: Job) -> bool:
    """Whether to start."""
    try:
        print(f"GPUs in sight: {card_count()}")
    except UserError as reason:
        offer = "With no GPU, run `python lessons/14_wmt14.py --rehearse`: every stage, with a tiny model"
        if job.gpus:
            raise UserError(f"{reason}.\n{offer}") from None
        print(f"GPUs in sight: none ({reason})" + f".\n{offer}." * (not job.rehearse))
        return job.rehearse
    gpus = job.gpus or (0 if job.rehearse else card_count())
    if gpus and group.size == 1:
        require_gpus(gpus)
    if not job.rehearse and not job.is_trained():
        print(describe_pace(timed_seconds(job.config, gpus, job.rank_timeout), job.config.steps - job.step()))
    if not job.gpus and not job.rehearse:
        print("To start, add --gpus and a number. To try every stage first, add --rehearse too.")
    return job.rehearse or job.gpus > 0


with explained(), plain_ops() if job.plain_ops else nullcontext():
    heading("What it needs")
    print(describe_needs(job))
    if job.prepare:
        if group.rank == 0:
            get_data(job)
            print(f"Copy {job.data} to the same place on the machine with the GPUs. It needs nothing else.")
    elif check_gpus(job):
        paper_tokeniser(job.language)  # stop now if stage 5 would lack its package
        if group.rank == 0:
            require_room(job.disk())
        if not job.rehearse and not job.is_trained():
            print("\nFirst, a trial of every stage on the toy corpus. Its scores mean nothing.")
            try_everything(job)
            print("\nThe trial went well. Now the real run.")
        all_stages(job)

# %% [markdown]
# ## Things to try
#
# 1. Rehearse, press Ctrl-C during training, and run the same command again. Then use `kill -9` on it. How
#    many steps were lost each time?
# 2. Rehearse on two ranks: `mpiexec -n 2 python lessons/14_wmt14.py --rehearse --out runs/ranks`. Give its
#    `runs/ranks/rehearsal/en-de/base/run` and the first one's to `minitransformer plot`. Why do the curves
#    differ a little? What `--set` would make them equal?
# 3. Add `--set steps=800` to a finished rehearsal. Which stages run again?
# 4. After the real run: what did averaging earn? In `runs/wmt14/en-de`, run
#    `minitransformer evaluate base/run data --split valid`, and then the same for `base/model-100000`.
