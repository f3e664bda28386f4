"""Each task on the device cuda, with its own preset, and all that a run of it saves."""

import json
import runpy

import numpy as np
import pytest

import minitransformer
from minitransformer.data import prepare_chat, prepare_labels, prepare_text
from minitransformer.parsing import prepare_trees
from minitransformer.training import average
from tests.cuda.test_training import CLOSE, ERRORS
from tests.helpers import ROOT, read_log, toy_pairs, weights_of, write_lines, write_sides
from tests.parsing.samples import grammar_trees

PAIRS = toy_pairs(40)
SETTINGS = {
    "layers": 1, "d_model": 16, "d_ff": 24, "heads": 2, "dropout": 0, "batch_tokens": 100,
    "steps": 3, "valid_every": 3, "save_every": 1, "fit_to_corpus": False,
}  # fmt: skip


def pairs_of(folder):
    train, valid = write_sides(folder / "train", PAIRS[2:]), write_sides(folder / "valid", PAIRS[:2])
    return minitransformer.data.prepare_files(folder / "data", train=train, valid=valid, vocabulary=330)


def text_of(folder):
    return prepare_text(
        folder / "data",
        write_lines(folder / "text", dict(PAIRS[2:])),
        valid=write_lines(folder / "valid", dict(PAIRS[:2])),
        vocabulary=300,
    )


def labels_of(folder):
    rows = [f"{text}\t{side}" for pair in PAIRS for side, text in enumerate(pair)]
    return prepare_labels(folder / "data", write_lines(folder / "rows.tsv", rows))


def trees_of(folder):
    trees = sorted(grammar_trees(40), key=len)
    train, valid = write_lines(folder / "train.mrg", trees[2:]), write_lines(folder / "valid.mrg", trees[:2])
    return prepare_trees(folder / "data", train=train, valid=valid)


def chats_of(folder, preferences=False):
    keys = ("prompt", "chosen", "rejected") if preferences else ("instruction", "output")
    rows = [json.dumps(dict(zip(keys, (a, b, a), strict=False))) for a, b in PAIRS]
    return prepare_chat(folder / "data", write_lines(folder / "talks.jsonl", rows), preferences=preferences)


class Short(runpy.run_path(f"{ROOT}/recipes/grpo.py")["GRPO"]):
    def reward(self, answer, wanted):
        return 1 / (1 + len(answer))


TASKS = {
    "translation": (pairs_of, {"softmax_sample": 50}, None),
    "text": (text_of, {"softmax_sample": 50, "context_length": 16}, None),
    "labels": (labels_of, {}, None),
    "parsing": (trees_of, {}, None),
    "chat": (chats_of, {"lora_rank": 2}, None),
    "dpo": (lambda folder: chats_of(folder, preferences=True), {}, f"{ROOT}/recipes/dpo.py:DPO"),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_task_follows_numpy_resumes_exactly_and_saves_what_a_cpu_opens(name, device, tmp_path):
    prepare, changes, task = TASKS[name]
    data, settings = prepare(tmp_path), SETTINGS | changes
    options = {"task": task, "threads": 1, "progress": False, "resume": True}
    if name in ("chat", "dpo"):  # these go on from a model
        (tmp_path / "base").mkdir()
        plain = data if name == "chat" else chats_of(tmp_path / "base")
        options["init_from"] = tmp_path / "first"
        minitransformer.train(plain, options["init_from"], SETTINGS | {"valid_every": 0}, progress=False)

    def train(folder, where, **more):
        chosen = settings | {"precision": device.precision}
        minitransformer.train(data, tmp_path / folder, chosen, device=where, **options | more)
        return tmp_path / folder

    expected, run = train("cpu", "cpu"), train("gpu", "cuda")
    train("resumed", "cuda", stop_after=1)
    assert weights_of(train("resumed", "cuda")) == weights_of(run)
    for key in ("loss", "valid_loss"):
        ours, theirs = ([line[key] for line in read_log(one) if key in line] for one in (run, expected))
        assert ours and ours == pytest.approx(theirs, rel=CLOSE[device.precision]), key

    for one in (run, expected):
        average(one, one / "mean", last=3)
    ours, theirs = (
        np.array(
            [minitransformer.load(one / saved).model.weights.data for saved in ("best", "model", "mean")]
        )
        for one in (run, expected)
    )
    moved = abs(theirs[1] - theirs[2]).mean()  # about one update
    assert abs(ours - theirs).mean(1).max() < 10 * ERRORS[device.precision] * moved


def test_grpo_samples_and_trains(device, tmp_path):
    data, options = chats_of(tmp_path), {"threads": 1, "progress": False}
    settings = SETTINGS | {"valid_every": 0, "steps": 1}
    minitransformer.train(data, tmp_path / "first", settings, **options)
    options |= {"init_from": tmp_path / "first", "task": Short, "device": "cuda"}
    minitransformer.train(data, tmp_path / "run", settings | {"precision": device.precision}, **options)
    assert 0 < read_log(tmp_path / "run")[0]["grad_norm"] < 100
