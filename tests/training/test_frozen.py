"""Frozen weights cost no gradient, buffer or optimiser state, and a run stores them once."""

import logging
import os
import shutil

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minitransformer
from autograd import replace_matmul
from minitransformer import Transformer, UserError
from minitransformer.training import average
from tests.helpers import weights_of
from tests.model.test_one_path import FAMILIES, batch_for, made
from tests.training.test_resume import assert_same_run

SETTINGS = {"d_model": 64, "d_ff": 256, "valid_every": 2, "save_every": 2}


class MostlyFrozen(Transformer):
    def build(self, config, init):
        super().build(config, init)
        for name, parameter in self.named_parameters().items():
            parameter.requires_grad = name.endswith("gain")


def products_of_a_backward_pass(model, batch):
    loss, shapes = model.loss(*batch).smoothed, []
    replace_matmul("numpy", lambda a, b: shapes.append((y := a @ b).shape) or y)
    try:
        loss.backward()
    finally:
        replace_matmul("numpy", None)
    return set(shapes)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_product_is_computed_for_a_frozen_matrix(family):
    whole, model = made(family, d_ff=17, vocab_size=19), made(family, d_ff=17, vocab_size=19)
    for name, parameter in model.weights.items():
        parameter.requires_grad = name.endswith("gain")
    matrices = {(12, 12), (12, 17), (17, 12), (19, 12)}
    batch = [side[:2] for side in batch_for(family)]  # so that no activation has such a shape
    assert matrices <= products_of_a_backward_pass(whole, batch)
    assert model.weights.grad.size == sum(x.size for x in model.parameters() if x.requires_grad) < 200
    assert not matrices & products_of_a_backward_pass(model, batch)
    for name, parameter in model.weights.items():
        if parameter.requires_grad:
            assert_allclose(parameter.grad, whole.weights[name].grad, atol=1e-12)
        else:
            assert parameter.grad is None and (parameter.data == whole.weights[name].data).all()


def test_a_weight_can_be_unfrozen():
    model, whole = made(Transformer), made(Transformer)
    for requires_grad in (False, True):
        model.embedding.requires_grad = requires_grad
        assert ("embedding" in model.weights.trained) == requires_grad
    for one in (model, whole):
        one.loss(*batch_for(Transformer)).smoothed.backward()
    assert_array_equal(model.weights.grad, whole.weights.grad)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_run_stores_them_once_resumes_and_leaves_whole_models(
    train, tmp_path, caplog, monkeypatch, has_links
):
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *_: open(tmp_path / "no" / "links"))  # noqa: SIM115
    with caplog.at_level(logging.INFO):
        unbroken = train("unbroken", 6, SETTINGS, model=MostlyFrozen)
    assert "of which 320 are trained" in caplog.text and "WARNING" not in caplog.text
    train("run", 3, SETTINGS, model=MostlyFrozen)
    assert_same_run(run := train("run", 6, resume=True, model=MostlyFrozen), unbroken)

    model = minitransformer.load(run / "model", model=MostlyFrozen).model
    stored = sum({path.stat().st_ino: path.stat().st_size for path in run.rglob("*.safetensors")}.values())
    assert stored < (1.2 if has_links else 3.2) * 4 * model.parameter_count
    average(run, tmp_path / "mean", last=1, model=MostlyFrozen)
    shutil.copytree(run / "model", tmp_path / "copy")
    shutil.rmtree(run)
    for name in ("mean", "copy"):
        other = minitransformer.load(tmp_path / name, model=MostlyFrozen).model
        assert all((other.weights[key].data == x.data).all() for key, x in model.weights.items())


def test_the_frozen_weights_of_another_run_or_none_are_refused(train):
    first, second = (train(name, 1, {"seed": len(name)}, model=MostlyFrozen) for name in ("a", "bb"))
    assert weights_of(first) != weights_of(second)
    (second / "model/frozen.safetensors").replace(first / "model/frozen.safetensors")
    for run, message in [(first, "belongs to another model"), (second, "frozen.safetensors is missing")]:
        with pytest.raises(UserError, match=message):
            minitransformer.load(run, model=MostlyFrozen)


def test_a_model_with_nothing_to_train_is_refused(train):
    class Frozen(Transformer):
        def build(self, config, init):
            super().build(config, init)
            for parameter in self.parameters():
                parameter.requires_grad = False

    with pytest.raises(UserError, match="every weight of Frozen is frozen"):
        train("run", 1, model=Frozen)
