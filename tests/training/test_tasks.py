"""A task of the user's gets all that ours get. So does a term that a layer adds to the loss."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minitransformer
from autograd import Module, Tensor, no_grad
from minitransformer import Transformer, UserError, ops
from minitransformer.decoding import stepping
from minitransformer.decoding.stepping import first_state_of
from minitransformer.model import Pass
from minitransformer.system.user_code import named_class
from minitransformer.tasks import Task, Translation
from minitransformer.training.loop import accumulate_gradients
from minitransformer.training.workers import Workers
from tests.helpers import ROOT, SMALL, contents, read_log, set_flags
from tests.model.test_one_path import batch_for, made
from tests.training import own
from tests.training.test_resume import assert_same_run

PREFERENCES = f"{own.__file__}:Preferences"
MIXTURES = [named_class(f"{ROOT}/recipes/experts.py:{name}") for name in ("Mixture", "MixtureGPT")]


def column(run, key):
    return [line[key] for line in read_log(run) if key in line]


def test_it_logs_its_numbers_and_resumes_exactly_across_epochs(train):
    settings = {"valid_every": 4, "sharpness": "2"}
    unbroken = train("unbroken", 14, settings, task=own.Preferences)
    assert column(unbroken, "epoch")[-1] == 2 and {*column(unbroken, "rows")} == {1}
    assert column(unbroken, "target_tokens")[-1] == 14 * 20 and len(column(unbroken, "valid_accuracy")) == 3
    train("run", 7, settings, task=own.Preferences)
    assert_same_run(train("run", 14, resume=True, task=own.Preferences), unbroken)
    assert column(train("other", 1, task=own.Preferences), "margin")[0] * 4 == pytest.approx(
        column(unbroken, "margin")[0]
    )


def test_threads_and_micro_batches_change_no_loss(train):
    whole = train("whole", 4, {"dropout": 0, "piece_tokens": 5000}, task=own.Preferences, threads=1)
    parts = train("parts", 4, {"dropout": 0, "piece_tokens": 50}, task=own.Preferences, threads=2)
    for key in ("loss", "grad_norm", "right"):
        assert column(parts, key) == pytest.approx(column(whole, key), rel=1e-4)


@pytest.mark.parametrize(("name", "best"), [("accuracy", 2), ("errors", 3)])
def test_the_first_score_chooses_the_best_model(train, name, best, capsys):
    class Scored(Translation):
        lower_is_better = ("errors",)

        def validate(self, model, valid):
            return {name: [np.nan, 9, 1, 5][valid.step - 1], "other": valid.step}

    run = train("run", 4, {"valid_every": 1}, task=Scored)
    assert minitransformer.load(run).model.trained_on.steps == best
    assert f"{'lowest' if name == 'errors' else 'highest'} {name} is kept" in capsys.readouterr().err


def test_the_commands_take_a_task_and_hold_a_run_to_it(cli, corpus, tmp_path):
    flags = *set_flags(SMALL | {"sharpness": 3}), "--threads", 1, "--steps", 2, "--task", PREFERENCES
    train = "train", corpus.folder, "--out", tmp_path / "run"
    ablate = "ablate", corpus.folder, "--out", tmp_path / "study", "--rows", "E", "--seeds", 2
    assert cli(*train, *flags).status == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["task_settings"] == {"sharpness": 3}
    table = cli(*ablate, *flags).out
    assert "| accuracy" in table and "The task is Preferences. sharpness 3.0" in table and "BLEU" not in table
    before = contents(tmp_path)
    for command in ((*train, "--resume"), ablate):
        assert "made with the task Preferences" in cli(*command).err
        assert "3.0" in cli(*command, "--task", PREFERENCES, "--set", "sharpness=1").err
    assert contents(tmp_path) == before
    assert "not a task's class" in cli(*train, "--task", f"{own.__file__}:Extended").err
    assert "sharpness must be a number" in cli(*train, "--task", PREFERENCES, "--set", "sharpness=a").err
    assert cli("plot", tmp_path / "run", "--out", tmp_path / "curves.png").status == 0


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"batches": lambda *_: [{"ids": np.random.default_rng().random(9)}]}, "other batches each time"),
        ({"batches": lambda *_: []}, "has no batches"),
        ({"batches": lambda *_: [(np.ones(3), np.ones(3))]}, "a named tuple or a dict"),
        ({"batches": lambda *_: [{"a": np.ones(3), "b": np.ones(4)}]}, "a row for each example"),
        ({"loss": lambda _, model, batch, key: model.log_probabilities(*batch)}, "loss must be one number"),
        ({"loss": lambda _, model, batch, key: model.loss(*batch).smoothed.detach()}, "not their .data"),
        ({"loss": lambda _, model, batch, key: -model.log_probabilities(*batch).mean()}, "loss is a mean"),
    ],
)
def test_a_slip_in_a_task_is_refused_before_anything_is_written(train, tmp_path, methods, message):
    with pytest.raises(UserError, match=message):
        train("run", 1, task=type("Mine", (Translation,), methods))
    assert not (tmp_path / "run").exists()


def test_a_feed_forward_layer_can_have_the_padding_mask_and_a_key():
    seen = []

    class Watching(Module):
        def __init__(self, config, init):
            pass

        def __call__(self, x, run):
            seen.append((run.padding_mask, run.next_key()))
            return x

    batch = batch_for(Transformer)
    made(type("Mine", (Transformer,), {"feed_forward": Watching}), layers=1).loss(*batch, key=(7,))
    assert [mask.tolist() for mask, _ in seen] == [(side != 0).tolist() for side in batch]
    assert len({key for _, key in seen} - {None}) == 2


@pytest.mark.parametrize("family", MIXTURES)
@pytest.mark.parametrize(("threads", "piece_tokens"), [(1, 1), (2, 100), (3, 7)])
def test_a_mixture_of_experts_has_one_gradient_on_any_threads(family, threads, piece_tokens):
    model, batch = made(family, balance=0.5, dropout=0, piece_tokens=piece_tokens), batch_for(family)
    with Workers(model, threads) as workers:
        totals = accumulate_gradients(workers, batch, 1)
    assert workers.count == threads and totals.means()["balance"] > 0.5

    direction, losses = np.random.default_rng(0).normal(size=model.weights.data.size), []
    for nudge in (1e-7, -2e-7):
        model.weights.data += nudge * direction
        with no_grad():
            losses.append(model.loss(*batch).smoothed.item() / totals.count)
    assert totals.loss == pytest.approx(np.mean(losses))
    assert model.weights.grad @ direction == pytest.approx((losses[0] - losses[1]) / 2e-7, rel=1e-5)


def test_the_experts_are_the_gated_sum_of_the_chosen_ones_and_decode_with_the_cache():
    model, x = made(MIXTURES[0]), Tensor(np.random.default_rng(0).normal(size=(2, 3, 12)))
    layer = model.encoder.layers[0].feed_forward.function
    gates = ops.softmax(x @ layer.w_router).data
    gates = gates * (gates >= np.sort(gates)[..., -2:-1])
    expected = sum(expert(x).data * gates[..., n : n + 1] for n, expert in enumerate(layer.experts))
    assert_allclose(layer(x, Pass()).data, expected, atol=1e-12)
    assert first_state_of(model) == model.first_state
    assert len((ROOT / "recipes/experts.py").read_text(encoding="utf-8").splitlines()) <= 80


def test_a_mixture_trains_with_any_task_and_logs_its_balance(train, caplog):
    for name, task in [("a", None), ("b", own.Preferences)]:
        run = train(name, 3, {"valid_every": 3}, model=MIXTURES[0], task=task)
        assert len(column(run, "balance")) == 3 and column(run, "valid_balance")[0] > 0
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("methods", "message"),
    [({"count": Task.count}, "need a method count"), ({"validate": lambda *_: 0.5}, "its scores by name")],
)
def test_a_method_that_does_not_fit_is_named(train, methods, message):
    with pytest.raises(UserError, match=message):
        train("run", 1, {"valid_every": 1}, task=type("Mine", (own.Preferences,), methods))


def test_a_models_cache_is_checked_once_until_its_weights_change(monkeypatch):
    model, checks = made(MIXTURES[0]), []
    monkeypatch.setattr(stepping, "_cache_is_sound", lambda model: checks.append(model) or True)
    for change in (0, 0, 1, 0):
        if change:
            model.embedding.data += 1
        first_state_of(model)
    assert len(checks) == 2
