"""recipes/consistency.py derives the gradient of a divergence by hand. Here the engine finds it."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minitransformer
from minitransformer import ops
from minitransformer.data.symbols import PAD
from minitransformer.system.user_code import named_class
from minitransformer.training.task import make_task
from tests.helpers import ROOT, edit_json, random_batch, read_log, small_model

RECIPE = f"{ROOT}/recipes/consistency.py:Consistent"


def test_every_weight_gets_the_gradient_of_the_loss_and_the_divergence():
    model, plain = small_model(dropout=0.3), small_model(dropout=0.3)
    key, batch = (1, 2, 3), random_batch()
    loss, sums = make_task(named_class(RECIPE), None, model.config, {"consistency": 1.5}).loss(
        model, batch, key
    )
    loss.backward()

    twice = [np.vstack([side, side]) for side in batch]
    logits = plain.logits(*twice, key)
    log_p = logits - ops.log_sum_exp(logits)
    other = np.roll(log_p.data, len(batch.source), axis=0)
    divergence = (np.exp(other) * (twice[1] != PAD)[..., None] * (other - log_p)).sum() / 2
    expected = plain.loss(*twice, key).smoothed / 2 + 1.5 * divergence
    expected.backward()
    assert (loss.item(), sums["divergence"].item()) == pytest.approx((expected.item(), divergence.item()))
    assert_allclose(model.weights.grad, plain.weights.grad, atol=1e-10)


def test_a_run_from_when_it_was_a_model_opens_and_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2", tmp_path / "copy")
    data, run = folder / "data", folder / "run"
    before = minitransformer.load(run).translate(["A dog."])
    for name in ("run.json", "model/config.json", "best/config.json"):
        edit_json(run / name, lambda about: about.update(model_class="Consistent"))
        edit_json(run / name, lambda about: about["config"].update(consistency=3.0))
    assert minitransformer.load(run).translate(["A dog."]) == before
    with pytest.raises(minitransformer.UserError, match="A task goes with --task"):
        minitransformer.load(run, model=RECIPE)
    with pytest.raises(minitransformer.UserError, match="made with the task Consistent"):
        minitransformer.train(data, run, resume=True, steps=102)
    with pytest.raises(minitransformer.UserError, match=r"consistency cannot change from 3\.0"):
        minitransformer.train(data, run, {"consistency": 2}, task=RECIPE, resume=True, steps=102)
    minitransformer.train(data, run, task=RECIPE, resume=True, steps=102, threads=1)
    assert [line["step"] for line in read_log(run) if "divergence" in line] == [101, 102]
