"""What happens around each step of the loop: the log, validation, checkpoints, and the decision to stop."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from autograd import registry
from autograd.ops import Op
from minitransformer.data import Corpus
from minitransformer.data.batching import epoch_after_epoch, take_rows
from minitransformer.ops.adam import adam_update
from minitransformer.runs.behind import Writer
from minitransformer.runs.best import Best
from minitransformer.runs.display import Display, describe_scores, title_of
from minitransformer.runs.recipe import Recipe
from minitransformer.runs.run_folder import Log, model_at, publish_model
from minitransformer.stored.models import MODEL_IN_RUN, Frozen, StoredModel
from minitransformer.system.device import CPU
from minitransformer.system.errors import DamagedFile, UserError
from minitransformer.training.checkpoints import delete_old_checkpoints, take_checkpoint
from minitransformer.training.loop import training_loop
from minitransformer.training.optimiser_state import OptimiserState
from minitransformer.training.progress import Progress, Totals
from minitransformer.training.schedule import horizon_by_clock, scheduled_rate
from minitransformer.training.validation import Merit, Validation
from minitransformer.training.workers import Abandoned, Workers

log = logging.getLogger(__name__)

MOST_SKIPS = 10  # in a row, before the run gives up
COMPARE_EVERY = 100  # steps between checks that all ranks have the same weights
PACING_SHARE = 0.03  # of a run's minutes, after which its pace is known well enough to plan


@dataclass
class Monitor:
    """Takes a run from `progress` to the recipe's limit. Every rank has one, and decides alike."""

    folder: Path
    recipe: Recipe
    corpus: Corpus
    state: OptimiserState
    progress: Progress
    workers: Workers
    best: Best
    log_file: Log | None  # only rank 0 has one, and only rank 0 writes
    frozen: Frozen | None
    display: Display

    def __post_init__(self) -> None:
        self.config, self.model, self.group = self.recipe.config, self.workers.model, self.workers.group
        self.task, self._skips = self.workers.task, 0
        self._has_valid, self._is_first_validation = self.task.has_valid(), True
        self._writer = Writer(behind=self.model.device != CPU)  # a CPU has no core or copy to spare
        self._versions = dict(self.progress.op_versions)
        self._first_step = self._saved_step = self._logged_step = self.progress.step
        self._first_checksum = self._checksum()
        self._started = time.perf_counter() - self.progress.seconds

    def run(self) -> None:
        try:
            if self.progress.validation_due:
                self._validate()
                self._save(again=True)
            training_loop(self.workers, self.state.optimiser, self.batches(), self.rate, self.after_step)
        except Abandoned:
            self._log_training()
        finally:
            self._writer.wait()
        self._save()
        self._writer.wait()

    def batches(self) -> Iterator[tuple[int, Any]]:
        """This rank's shard of each batch, with the number of its step. All ranks make the same batches."""
        progress, shard = self.progress, slice(self.group.rank, None, self.group.size)
        stream = epoch_after_epoch(partial(self.task.batches, "train"), (progress.epoch, progress.batch))
        while not self.recipe.has_arrived(progress):
            batch, self._position = next(stream)
            for op in _noted_ops():  # the log names the versions that updates use, not validation
                op.used.clear()
            yield progress.step + 1, take_rows(batch, shard)

    def rate(self, step: int) -> float:
        return scheduled_rate(self.config, step, self.recipe.horizon)

    def after_step(self, step: int, loss: Totals | None) -> None:
        config, progress = self.config, self.progress
        self._writer.wait(leaving=2)  # a full disk ends the run now, and not at the next save
        self._advance(step, loss)
        last = self.recipe.has_ended(progress)
        if step == self._first_step + 1 and loss and self._checksum() == self._first_checksum:
            self._warn("the optimiser's step changed no weight: assign to each parameter's .data")
        if step % COMPARE_EVERY == 0:
            self._compare_weights()
        if last or step % config.log_every == 0:
            self._log_training()
        self._plan_by_clock()
        self._check_data()
        if self._is_time_to_validate() or (last and (config.valid_every or self.best.step)):
            self._validate()
        if config.save_every and step % config.save_every == 0 and not self._skips:
            self._save()

    def _check_data(self) -> None:
        """If a file is overwritten under the run, save what was learned before, and stop."""
        fault = None
        try:
            for name, file in self.corpus.files.items():
                if not name.startswith("test"):
                    file.check_unchanged()
        except DamagedFile as error:
            fault = error.problem
        if fault := next(filter(None, self.group.all_gather(fault)), None):
            self._log_training()
            self._save()
            self._finish_writing()
            raise UserError(f"{fault}. The run is saved: put its data back, and --resume")

    def _plan_by_clock(self) -> None:
        """Twice in a run of `minutes`: early, for the warm-up and the validations, and for the cool-down."""
        recipe, step, seconds = self.recipe, self.progress.step, self.progress.seconds
        if (minutes := recipe.minutes) is None:
            return
        if step == self._first_step + 1:  # the first is slow, so the pace is taken from here
            self._paced_from = seconds
        if not recipe.timed_steps and (taken := seconds - self._paced_from) >= PACING_SHARE * 60 * minutes:
            left = max(0, 60 * minutes - seconds) * (step - self._first_step - 1) / taken
            recipe = replace(recipe, timed_steps=round(step + left)).planned(self.corpus, type(self.task))
            if changes := self.config.differences(recipe.config):
                chosen = ", ".join(f"{key}={new}" for key, (_, new) in changes.items())
                self.display.say(f"to suit a run of about {recipe.timed_steps} steps: {chosen}")
            self.config = self.model.config = self.task.config = recipe.config
        if not recipe.timed_horizon and (horizon := horizon_by_clock(self.config, step, seconds, minutes)):
            recipe = replace(recipe, timed_horizon=horizon)
        if recipe is not self.recipe and self.log_file:
            recipe.save(self.folder)
        self.recipe = recipe

    def _is_time_to_validate(self) -> bool:
        return self.config.valid_every > 0 and self.progress.step % self.config.valid_every == 0

    def _advance(self, step: int, totals: Totals | None) -> None:
        progress = self.progress
        progress.step, (progress.epoch, progress.batch) = step, self._position
        for op in _noted_ops():
            if op.used:
                self._versions[op.name] = sorted({*self._versions.get(op.name, ()), *op.used})
        progress.seconds = time.perf_counter() - self._started
        if self.recipe.minutes is not None:  # one clock, so that all stop together
            progress.seconds = self.group.all_gather(progress.seconds)[0]
        if totals is not None:
            self._skips = 0
            progress.log_window += totals
            progress.target_tokens += totals.count
            self.display.update(progress, totals.loss)
            return
        self._skips += 1
        self._logged_step = step
        self._write({"step": step, "skipped": True})
        if self._skips == MOST_SKIPS or (self._skips > 1 and self.recipe.has_arrived(progress)):
            raise self._diverged(f"the last {self._skips} gradients were not finite")
        self._warn(f"step {step} is skipped, since its gradient is not finite")

    def _write(self, entry: dict[str, Any]) -> None:
        if self.log_file:
            self.log_file.write(entry)

    def _warn(self, message: str) -> None:
        if self.group.rank == 0:
            log.warning(message)

    def _checksum(self) -> int:
        return self.workers.weights.data.view("uint32").sum().item()  # of the bits, so it is exact

    def _compare_weights(self) -> None:
        """Equal weights and an equal gradient give equal weights again, so any difference is a fault."""
        if self.group.size == 1:
            return
        sums = self.group.all_gather(self._checksum())
        if odd := [str(rank) for rank, total in enumerate(sums) if total != sums[0]]:
            raise UserError(
                f"at step {self.progress.step}, the weights of rank {', '.join(odd)} differ from rank 0's. "
                f"{self._what_is_kept()}: check the versions and selftest on each machine, then --resume"
            )

    def _finish_writing(self) -> None:
        """Before all ranks raise an error, since the first to do so ends the others."""
        self._writer.wait()
        self.group.all_gather(None)

    def _what_is_kept(self) -> str:
        self._finish_writing()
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
            progress.log_window = Totals()
        entry: dict[str, Any] = {
            "step": progress.step,
            **totals.means(),
            "grad_norm": totals.grad_norm,
            "learning_rate": self.rate(progress.step),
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
        config, progress = self.config, self.progress
        if not self._has_valid or (self._skips and not self.recipe.has_ended(progress)):
            progress.validation_due = False
            return
        progress.validation_due = True
        size = self.task.sample_size(config.valid_every * config.batch_tokens)
        valid = Validation(self.workers, size, progress.step)
        if not math.isfinite(valid.means["loss"]):
            progress.validation_due = False
            return self._warn(f"the validation loss at step {progress.step} is not finite")
        self._keep_if_best(valid.merit, size)
        progress.validation_due = False
        self._write(
            {"step": progress.step} | {f"valid_{k}": x for k, x in (valid.means | valid.scores).items()}
        )
        self._show(valid)

    def _show(self, valid: Validation) -> None:
        scores = {"loss": valid.means["loss"]} | valid.scores
        lines = [f"step {self.progress.step}: validation {describe_scores(scores)}", *valid.lines]
        if self._is_first_validation:
            name, sign = valid.criterion
            lines[0] += f" ({overlap})" if (overlap := self.corpus.overlap("valid")) else ""
            lines.append(
                f"The model with the {'highest' if sign > 0 else 'lowest'} {title_of(name)} is kept."
            )
        self._is_first_validation = False
        self.display.say("\n    ".join(lines))

    def _keep_if_best(self, score: Merit, size: int | None) -> None:
        """The score is on a sample of this size. Before the run ends, the whole valid split decides."""
        progress, best, whole = self.progress, self.best, None
        self._writer.wait()  # so that the best can be read
        challenge, is_best = partial(best.is_beaten, progress.step, {size: score}), False
        stale = progress.stale_validations + 1 if best.step < progress.step else 0
        is_last = self.recipe.has_ended(progress)
        if not is_last:
            is_proven = progress.best_is_proven or best.step > progress.step  # a kill may have lost the flag
            is_best = challenge([size, whole] if is_proven else [size])
        if is_last or (not is_best and 0 < self.config.patience <= stale):
            is_best, progress.best_is_proven = challenge([whole]), True
        if is_best and self.log_file:
            self._writer.start(partial(publish_model, best.folder, self._model_now()))
        if self._is_time_to_validate():
            progress.stale_validations = 0 if is_best else stale

    def _save(self, again: bool = False) -> None:
        # Weights that have just given a bad gradient must not push out the good checkpoints.
        if (self.progress.step == self._saved_step and not again) or self._skips > 1:
            return
        self._compare_weights()
        if not self.model.device.xp.isfinite(self.workers.weights.data).all():
            raise self._diverged("the weights are not finite")
        if self.log_file:
            model = self._model_now()
            self._writer.start(
                self.log_file.flush_to_disk,
                take_checkpoint(self.folder, model, self.state, self.progress),
                partial(publish_model, self.folder / MODEL_IN_RUN, model),
                partial(delete_old_checkpoints, self.folder, self.config.keep_checkpoints),
            )
        self._saved_step = self.progress.step

    def _model_now(self) -> StoredModel:
        self._writer.wait(leaving=1)  # or a slow disk would fill the memory with copies
        return model_at(self.progress.step, self.model, self.corpus.vocabulary, self.frozen)


def _noted_ops() -> tuple[Op, ...]:
    return *registry.values(), adam_update
