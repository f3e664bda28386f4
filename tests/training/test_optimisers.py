"""The optimisers on weights of every kind: late, narrow, named and shaped to broadcast."""

import numpy as np
import pytest

from autograd import Module, Parameter, Tensor
from minitransformer import Adam, Muon
from minitransformer.pretrained import GPT2
from minitransformer.training import AdamW
from tests.helpers import small_model


@pytest.mark.parametrize("how", ["no gradient", "frozen", "unused in a model", "frozen in a model"])
def test_adam_counts_each_weights_own_updates(how):
    weights = small_model().parameters() if "model" in how else [Parameter([0.0]), Parameter([0.0])]
    adam, late = Adam(weights), weights[-1]
    before = late.data.copy()
    for step in range(210):
        adam.zero_grad()
        late.requires_grad = step >= 200 or "frozen" not in how
        for x in weights if step >= 200 else weights[:-1]:
            x.grad = np.ones(x.shape)
        adam.step(0.01)
    assert before - late.data == pytest.approx(0.1)  # ten steps of the rate, as in PyTorch


@pytest.mark.parametrize("kind", [Adam, AdamW, Muon])
def test_16_bit_weights_are_refused(kind):
    with pytest.raises(TypeError, match="keep the weights in float32"):
        kind([Parameter(np.ones((2, 2), "float16"))])


class Table(Module):
    def __init__(self):
        self.embedding, self.w = Parameter(np.ones((5, 3))), Parameter(np.ones((3, 3)))


@pytest.mark.parametrize(
    "given",
    [
        lambda model: model.named_parameters(),
        lambda model: model.named_parameters().values(),
        lambda model: {name: Tensor(x.data, requires_grad=True) for name, x in vars(model).items()},
    ],
)
def test_muon_leaves_a_table_to_adam_however_it_is_given(given):
    muon = Muon(given(Table()))
    assert [x.shape for x in muon.velocities] == [(3, 3)] and muon.adam.parameters[0].shape == (5, 3)


@pytest.mark.parametrize("kind", [AdamW, Muon])
def test_weight_decay_shrinks_no_bias_or_gain(kind):
    model = GPT2(GPT2.Config(vocab_size=9, layers=1, d_model=4, d_ff=6, heads=2))
    model.row, model.head_bias = Parameter(np.ones((1, 4))), Parameter(np.ones((2, 2)))
    model.weights.data[:] = 1
    kind(model.parameters(), weight_decay=0.5).step(0.1)
    shrunk = {name.rpartition(".")[2] for name, x in model.weights.items() if (x.data != 1).any()}
    assert shrunk == {"embedding", "positions", "w_q", "w_k", "w_v", "w_o", "w1", "w2"}
