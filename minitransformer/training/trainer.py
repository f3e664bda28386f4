"""The training loop (section 5)."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from autograd import registry
from minitransformer.data import Batch, Corpus
from minitransformer.data.batching import gather, plan_epoch, shares
from minitransformer.decoding import Translator
from minitransformer.model import Transformer
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.training.adam import Adam, adam_update
from minitransformer.training.checkpoints import Progress, delete_old_checkpoints, save_checkpoint
from minitransformer.training.display import Display
from minitransformer.training.gpu_worker import GpuWorker
from minitransformer.training.recipe import Recipe
from minitransformer.training.run_folder import Log, publish_model
from minitransformer.training.schedule import horizon_by_clock, scheduled_rate
from minitransformer.training.workers import NOTHING, Abandoned, Workers, add_totals

log = logging.getLogger(__name__)

MOST_SKIPS = 10  # in a row, before the run gives up
VALID_BATCH_TOKENS = 32_000
COMPARE_EVERY = 100  # steps between checks that all ranks have the same weights
SAMPLES = 2  # sentences translated at each validation


@dataclass
class Trainer:
    """Takes a run from `progress` to the recipe's limit. Every rank runs it, and decides alike."""

    folder: Path
    recipe: Recipe
    corpus: Corpus
    model: Transformer
    adam: Adam
    progress: Progress
    workers: Workers | GpuWorker
    log_file: Log | None  # only rank 0 has one, and only rank 0 writes
    display: Display

    def __post_init__(self) -> None:
        self.config, self.team = self.recipe.config, self.workers.team
        self._skips = 0
        self._versions = dict(self.progress.op_versions)
        self._saved_step = self._logged_step = self.progress.step
        self._started = time.perf_counter() - self.progress.seconds

    def run(self) -> None:
        config, progress = self.config, self.progress
        split, start = self.corpus.split("train"), (progress.epoch, progress.batch)
        stream = shares(split, config.batch_tokens, config.seed, start, self.team.rank, self.team.size)
        try:
            for batch, tokens, position in stream:
                self._take_step(batch, tokens)
                if progress.step % COMPARE_EVERY == 0:
                    self._compare_weights()
                progress.epoch, progress.batch = position
                last = has_arrived(self.recipe, progress)
                if last or progress.step % config.log_every == 0:
                    self._log_training()
                self._fix_horizon()
                self._check_data()
                if config.valid_every and (last or progress.step % config.valid_every == 0):
                    self._validate()
                if last:
                    break
                if config.save_every and progress.step % config.save_every == 0 and not self._skips:
                    self._save()
                progress.seconds = time.perf_counter() - self._started
        except Abandoned:
            self._log_training()
        self._save()

    def _check_data(self) -> None:
        """If a file is overwritten under the run, save what was learned before, and stop."""
        fault = None
        try:
            for name in {"train", "valid"} & self.corpus.pairs.keys():
                self.corpus.split(name)
        except DamagedFile as error:
            fault = error.problem
        if fault := next(filter(None, self.team.share(fault)), None):
            self._log_training()
            self._save()
            raise UserError(f"{fault}. The run is saved: put its data back, and --resume")

    def _rate(self, step: int) -> float:
        return scheduled_rate(self.config, step, self.recipe.horizon)

    def _fix_horizon(self) -> None:
        recipe, progress = self.recipe, self.progress
        if recipe.minutes is None or recipe.timed_horizon is not None:
            return
        if horizon := horizon_by_clock(self.config, progress.step, progress.seconds, recipe.minutes):
            self.recipe = replace(recipe, timed_horizon=horizon)
            if self.log_file:
                self.recipe.save(self.folder)

    def _take_step(self, batch: Batch, tokens: int) -> None:
        progress, step = self.progress, self.progress.step + 1
        with self._noting_versions():
            totals = self.workers.update(batch, step, self.adam, self._rate(step), tokens)
        progress.step = step
        progress.seconds = time.perf_counter() - self._started
        if self.recipe.minutes is not None:
            progress.seconds = self.team.share(progress.seconds)[0]  # one clock, so that all stop together
        if totals is not None:
            self._skips = 0
            progress.log_window = add_totals([progress.log_window, totals])
            progress.target_tokens += totals.tokens
            self.display.update(progress, totals.smoothed / totals.tokens)
            return
        self._skips += 1
        self._logged_step = step
        self._write({"step": step, "skipped": True})
        if self._skips == MOST_SKIPS or (self._skips > 1 and has_arrived(self.recipe, progress)):
            raise self._diverged(f"the last {self._skips} gradients were not finite")
        self._warn(f"step {step} is skipped, since its gradient is not finite")

    @contextmanager
    def _noting_versions(self) -> Iterator[None]:
        """Only those of this run's updates: not of validation, or of whatever else the process has done."""
        ops = *registry.values(), adam_update
        for op in ops:
            op.used.clear()
        yield
        self._versions |= {
            op.name: sorted({*self._versions.get(op.name, ()), *op.used}) for op in ops if op.used
        }

    def _write(self, entry: dict[str, Any]) -> None:
        if self.log_file:
            self.log_file.write(entry)

    def _warn(self, message: str) -> None:
        if self.team.rank == 0:
            log.warning(message)

    def _compare_weights(self) -> None:
        """Equal weights and an equal gradient give equal weights again, so any difference is a fault."""
        if self.team.size == 1:
            return
        sums = self.team.share(self.model.weights.data.view("uint32").sum().item())  # of the bits: exact
        if odd := [str(rank) for rank, total in enumerate(sums) if total != sums[0]]:
            raise UserError(
                f"at step {self.progress.step}, the weights of rank {', '.join(odd)} differ from rank 0's. "
                f"{self._what_is_kept()}: check the versions and selftest on each machine, then --resume"
            )

    def _what_is_kept(self) -> str:
        return (
            f"The checkpoint of step {self._saved_step} is kept" if self._saved_step else "Nothing was saved"
        )

    def _diverged(self, sign: str) -> UserError:
        return UserError(
            f"training has diverged at step {self.progress.step}: {sign}. "
            f"{self._what_is_kept()}: --resume with a lower lr_scale or a longer warmup"
            + (", or with precision=fp32" if self.model.device.precision == "fp16" else "")
        )

    def _log_training(self) -> None:
        progress, totals = self.progress, self.progress.log_window
        if progress.step == self._logged_step:
            return
        self._logged_step = progress.step
        if progress.step % self.config.log_every == 0:
            progress.log_window = NOTHING
        entry: dict[str, Any] = {
            "step": progress.step,
            "loss": totals.smoothed / totals.tokens,
            "unsmoothed_loss": totals.unsmoothed / totals.tokens,
            "learning_rate": self._rate(progress.step),
            "epoch": progress.epoch + 1,
            "target_tokens": progress.target_tokens,
            "seconds": progress.seconds,
        }
        if self.model.device.precision == "fp16":
            entry["loss_scale"] = progress.loss_scale
        if self._versions != progress.op_versions:
            entry["op_versions"] = progress.op_versions = dict(self._versions)
        self._write(entry)

    def _validate(self) -> None:
        if "valid" not in self.corpus.pairs or not len(split := self.corpus.split("valid")) or self._skips:
            return
        plan = plan_epoch(split, VALID_BATCH_TOKENS, seed=0, epoch=0)
        ours = slice(self.team.rank, None, self.team.size)
        totals = add_totals([self.workers.measure(gather(split, rows[ours])) for rows in plan])
        loss, unsmoothed = totals.smoothed / totals.tokens, totals.unsmoothed / totals.tokens
        if not math.isfinite(loss):
            self._warn(f"the validation loss at step {self.progress.step} is not finite")
            return
        perplexity = math.exp(min(unsmoothed, 700))
        entry = {"valid_loss": loss, "valid_unsmoothed_loss": unsmoothed, "valid_perplexity": perplexity}
        self._write({"step": self.progress.step, **entry})
        self.display.say(
            f"step {self.progress.step}: validation loss {loss:.3f}, perplexity {perplexity:.2f}"
            + (f" ({overlap})" if (overlap := self.corpus.overlap("valid")) else "")
        )

        if self.display.shown:
            vocabulary = self.corpus.vocabulary
            rows = np.unique(np.arange(1, SAMPLES + 1) * len(split) // (SAMPLES + 1))
            sources = [vocabulary.decode(ids) for ids in split.source.padded(rows)]
            outputs = Translator(self.model, vocabulary).translate(sources, beam=1, split=False, warn=False)
            for source, output in zip(sources, outputs, strict=True):
                self.display.say(f"    {source[:150]}\n    -> {output[:150]}")

    def _save(self) -> None:
        # Weights that have just given a bad gradient must not push out the good checkpoints.
        if self.progress.step == self._saved_step or self._skips > 1:
            return
        if not self.model.device.xp.isfinite(self.model.weights.data).all():
            raise self._diverged("the weights are not finite")
        self._compare_weights()
        if self.log_file:
            self.log_file.flush_to_disk()
            save_checkpoint(self.folder, self.config, self.corpus.vocabulary, self.adam, self.progress)
            publish_model(self.folder, self.model, self.corpus.vocabulary, self.progress.step)
            delete_old_checkpoints(self.folder, self.config.keep_checkpoints)
        self._saved_step = self.progress.step


def has_arrived(recipe: Recipe, progress: Progress) -> bool:
    out_of_steps = recipe.last_step is not None and progress.step >= recipe.last_step
    return out_of_steps or (recipe.minutes is not None and progress.seconds >= 60 * recipe.minutes)
