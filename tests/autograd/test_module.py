import copy
import dataclasses
import pickle
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autograd import Module, Parameter, Tensor, cross_entropy, gradcheck, maximum, minimum, no_grad, stack
from minitransformer import Adam
from tests.helpers import random_batch, small_model


class Dense(Module):
    def __init__(self):
        self.w, self.b = Parameter(np.ones((2, 3))), Parameter([0, 0, 0])


def test_parameters_are_found_by_their_paths_and_a_shared_one_counts_once():
    net = Module()
    net.layers, net.heads, net.size = [Dense(), (Dense(),)], {"tag": Dense()}, 3
    net.tied, net.layers[0].parent = net.layers[0].w, net
    paths = [f"{layer}.{name}" for layer in ("layers.0", "layers.1.0", "heads.tag") for name in "wb"]
    assert list(net.named_parameters()) == paths and net.parameters()[0] is net.tied
    assert [parameter.name for parameter in net.parameters()] == paths
    net.forgotten = Tensor([1.0], requires_grad=True)
    with pytest.raises(TypeError, match="forgotten would never be trained"):
        net.parameters()


@pytest.mark.parametrize("make", [Parameter, lambda data: Tensor(data, requires_grad=True)])
def test_adam_trains_loose_tensors(make):
    x = np.random.default_rng(0).normal(size=(50, 3))
    w, b, unused = make(np.zeros((2, 3)).T), make(np.float64(0)), make(np.ones(2))
    adam, wanted = Adam([w, b, unused]), np.arange(6.0).reshape(3, 2)
    for _ in range(600):
        adam.zero_grad()
        ((x @ w + b - (x @ wanted + 2)) ** 2).mean().backward()
        adam.step(0.05)
    assert_allclose([*w.data.ravel(), b.item(), *unused.data], [*range(6), 2, 1, 1], atol=0.05)


def learn(model, adam, steps=3):
    for _ in range(steps):
        adam.zero_grad()
        (loss := model.loss(*random_batch()).smoothed).backward()
        adam.step(0.01)
    return float(loss)


def test_adam_takes_the_same_steps_however_it_is_given_the_weights():
    models = [small_model() for _ in range(3)]
    ways = models[0].weights, models[1].parameters(), models[2].parameters()[::-1]
    for model, given in zip(models, ways, strict=True):
        learn(model, Adam(given))
        assert_array_equal(model.weights.data, models[0].weights.data)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_learns_and_the_original_stays(duplicate):
    model = small_model()
    learn(model, adam := Adam(model.weights))
    before = model.weights.data.copy(), model.weights.grad.copy()
    twin, twins_adam = duplicate((model, adam))
    assert learn(twin, twins_adam, 1) > learn(twin, twins_adam, 2)
    assert_array_equal(before, (model.weights.data, model.weights.grad))
    learn(model, adam)
    assert_array_equal(twin.weights.data, model.weights.data)
    weights = duplicate(model.weights)
    weights.data[:] = 0
    assert model.embedding.data.any() and not weights["embedding"].data.any()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_no_copy_of_a_tensor_shares_a_gradient(duplicate):
    for x in (Tensor([1.0, 2.0], requires_grad=True), small_model().embedding):
        x.sum().backward()
        duplicate(x).sum().backward()
        assert (x.grad == 1).all()
        with pytest.raises(RuntimeError, match="share its graph"):
            duplicate(x * 2)


def test_a_frozen_weight_stays_bit_for_bit():
    model = small_model()
    learn(model, adam := Adam(model.weights))
    model.embedding.requires_grad = False
    before = {name: array.copy() for name, array in model.weights.on_host().items()}
    learn(model, adam)
    assert [name for name in before if (before[name] == model.weights[name].data).all()] == ["embedding"]


def test_what_coursework_needs_has_numpys_values_and_right_gradients():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 4))
    for ours, numpys in [
        (maximum, np.maximum),
        (minimum, np.minimum),
        (lambda a, b: maximum(0.1, a) + minimum(b, 0), lambda a, b: np.maximum(0.1, a) + np.minimum(b, 0)),
        (lambda a, b: a.clip(-0.5, 0.7) + b.clip(high=0),) * 2,
        (lambda a, b: stack([a, b], -2), lambda a, b: np.stack([a, b], -2)),
        (lambda a, b: a.sigmoid() * b, lambda a, b: b / (1 + np.exp(-a))),
    ]:
        expected = a.clip(-0.5, 0.7) + b.clip(None, 0) if ours is numpys else numpys(a, b)
        assert_allclose(ours(Tensor(a), Tensor(b)).data, expected)
        assert gradcheck(ours, a, b) and ours(*(Tensor(x.astype("f4")) for x in (a, b))).dtype == "float32"
    assert_array_equal(Tensor(a, requires_grad=True).argmax(1), a.argmax(1))


def test_sigmoid_and_cross_entropy_survive_extremes():
    with np.errstate(over="raise", invalid="raise"):
        assert Tensor([-1e4, 0, 1e4]).sigmoid().data.tolist() == [0, 0.5, 1]
        loss = cross_entropy(Tensor([[1e4, 0, -np.inf], [0, 0, 0]]), [1, 2])
    assert loss.item() == pytest.approx((1e4 + np.log(3)) / 2)
    for targets in ([0, 3], [0, -1], [0.0, 1.0], [[0], [1]]):
        with pytest.raises(ValueError, match="targets"):
            cross_entropy(Tensor(np.zeros((2, 3))), targets)


def in_dataclass(w, **options):
    return dataclasses.make_dataclass("Holder", ["w"], **options)(w)


def in_a_cycle(w):
    holder = SimpleNamespace(w=w)
    holder.itself = [holder]
    return holder


@pytest.mark.parametrize(
    "hold",
    [
        in_dataclass,
        lambda w: in_dataclass(w, slots=True),
        lambda w: in_dataclass(w, slots=True, bases=(Module,)),
        lambda w: deque([w]),
        in_a_cycle,
    ],
)
def test_a_parameter_is_found_in_any_object(hold):
    net, w = Module(), Parameter([1.0])
    net.library, net.rng, net.holder = np, np.random.default_rng(0), hold(w)
    (found,) = net.parameters()
    assert found is w and w.name in ("holder.w", "holder.0")


def test_a_parameter_that_cannot_have_a_path_is_refused():
    net = Module()
    net.weights = {Parameter([1.0])}
    with pytest.raises(TypeError, match="weights is a set"):
        net.parameters()
    with pytest.raises(TypeError, match=r"Net\.w would never be trained"):
        type("Net", (Module,), {"w": Parameter([1.0])})


def test_a_frozen_parameter_changes_in_place_and_older_graphs_then_refuse():
    frozen = alias = Parameter([1.0], requires_grad=False)
    loss = (Tensor([2.0], requires_grad=True) * frozen).sum()
    with no_grad():
        alias += 0.5
    assert alias is frozen and frozen.data.tolist() == [1.5]
    with pytest.raises(RuntimeError, match="changed after it was used"):
        loss.backward()
