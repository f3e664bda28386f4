"""`ablate` and `compare-layers` on the device cuda."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autograd import Tensor, to_host
from minitransformer.experiments import ablate, timing
from minitransformer.experiments.study import Study
from tests.cuda.backend import run_python
from tests.helpers import SMALL, set_flags

SETTINGS = SMALL | {"batch_tokens": 60, "dropout": 0.0, "precision": "fp32"}


@pytest.mark.parametrize("name", timing.LAYERS)
def test_each_layer_follows_numpy_and_can_be_timed(name, cupy):
    layer, matrices = timing.LAYERS[name]
    shapes, rng = [(2, 11, 8), *[(8 * rows, 8) for rows in matrices]], np.random.default_rng(0)
    arrays = [rng.normal(0, 0.4, shape).astype("float32") for shape in shapes]

    def gradients(xp):
        tensors = [Tensor(xp.asarray(array), requires_grad=True) for array in arrays]
        layer(*tensors).backward(arrays[0])
        return [to_host(tensor.grad) for tensor in tensors]

    for ours, theirs in zip(gradients(cupy), gradients(np), strict=True):
        assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
    assert timing.time_pass(name, 2, 11, 8, iter([3.0, 5.0]).__next__, cupy) == 2


@pytest.mark.long
def test_an_ablation_on_two_gpus_equals_the_cpus(corpus, tmp_path):
    flags = "--rows", "B-d_k-8", "--steps", 3, *set_flags(SETTINGS | {"d_k": 4}), "--plain-ops", "--gpus", 2
    command = "-m", "minitransformer", "ablate", corpus.folder, "--out", tmp_path / "gpus", *flags
    done = run_python(*command, stand_in=True, STAND_IN_CARDS="2")
    assert done.returncode == 0 and done.stderr.count("on 2 ranks") == 2, done.stderr
    expected = ablate(corpus, tmp_path / "cpu", SETTINGS | {"d_k": 4}, rows="B-d_k-8", steps=3, threads=1)
    for ours, theirs in zip(Study.load(tmp_path / "gpus").results, expected.results, strict=True):
        assert np.log(ours.perplexity) == pytest.approx(np.log(theirs.perplexity), rel=1e-4)  # the loss
