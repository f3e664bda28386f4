import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from minitransformer import Config, Transformer
from minitransformer.data import Batch, toy
from minitransformer.data.symbols import END, PAD
from minitransformer.system import storage
from minitransformer.training.loop import training_loop

ROOT = Path(__file__).parent.parent
PROGRAM = [sys.executable, "-m", "minitransformer"]

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs the signals or files of POSIX")

# Trains in milliseconds, with dropout on, and with enough tokens for two workers and several pieces each.
SMALL = {
    "layers": 1, "d_model": 16, "d_ff": 24, "heads": 2, "dropout": 0.1, "batch_tokens": 512,
    "piece_tokens": 200, "warmup": 5, "lr_scale": 0.4, "valid_every": 0, "save_every": 0,
    "optimiser": "adam", "weight_decay": 0.0, "schedule": "paper", "cooldown": 0.4, "fit_to_corpus": False,
}  # fmt: skip


def extras(*cases):
    """Cases of a parametrized test that `make test` leaves to `make test-extras`."""
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.extras) for case in cases
    ]


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def python_path(*folders):
    """For PYTHONPATH. What it holds already may be where the packages are."""
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(map(str, [*folders, *map(os.path.abspath, inherited)]))


def run_program(*arguments, **options):
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, timeout=600, **options)


def toy_pairs(count):
    rng, pairs = random.Random(1), {}
    while len(pairs) < count:
        pairs.update([toy.sentence(rng)])
    return list(pairs.items())


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def write_sides(stem, pairs):
    return [write_lines(stem.with_suffix(f".{side}"), [pair[side] for pair in pairs]) for side in (0, 1)]


def read_log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def weights_of(run):
    return (run / "model" / "model.safetensors").read_bytes()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_json(path, change):
    """With a checksum that fits, to reach the checks behind that one."""
    content = json.loads(path.read_text())
    del content["checksum"]
    change(content)
    path.write_text(json.dumps(content | {"checksum": storage._checksum(content)}))


def small_model(dtype=np.float64, **changes):
    """All sizes differ, and no weight is 0 or 1: square shapes and plain values hide mistakes."""
    sizes = {"vocab_size": 13, "layers": 2, "d_model": 12, "d_ff": 10, "heads": 2, "max_positions": 11}
    model = Transformer(Config(**sizes | {"dropout": 0.0} | changes), dtype=dtype)
    model.weights.data += np.random.default_rng(5).normal(0, 0.1, model.parameter_count).astype(dtype)
    return model


def random_batch(seed=0, source_lengths=(7, 4, 2), target_lengths=(3, 5, 4), vocab_size=13):
    rng = np.random.default_rng(seed)

    def side(lengths):
        ids = np.full((len(lengths), max(lengths)), PAD)
        for row, length in zip(ids, lengths, strict=True):
            row[:length] = [*rng.integers(END + 1, vocab_size, length - 1), END]
        return ids

    return Batch(side(source_lengths), side(target_lengths))


def plant(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def update(workers, batch, step, optimiser, rate):
    """One turn of the loop. Gives its loss."""
    losses = []
    training_loop(workers, optimiser, [(step, batch)], lambda _: rate, lambda _, loss: losses.append(loss))
    return losses[0]
