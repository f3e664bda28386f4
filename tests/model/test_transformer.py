import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autograd import no_grad
from minitransformer import Adam, Config, Transformer, UserError
from minitransformer.model.cache import Cache
from minitransformer.model.layers import Pass
from minitransformer.model.positions import sinusoids
from tests.helpers import random_batch, small_model

VARIANTS = [{}, {"norm": "pre", "positions": "learned", "d_k": 3, "d_v": 5}]


def test_the_papers_parameter_counts():
    assert Transformer.count_parameters(Config.preset("base", vocab_size=37_000)) == 63_045_632
    assert Transformer.count_parameters(Config.preset("big", vocab_size=37_000)) == 214_171_648


def test_positions_by_hand():
    assert_allclose(sinusoids(2, 4)[1], [0.8415, 0.5403, 0.0100, 0.99995], atol=5e-5)
    assert sinusoids(3, 5).shape == (3, 5)


@pytest.mark.parametrize("changes", VARIANTS)
def test_every_weight_of_a_whole_model_against_finite_differences(changes):
    sizes = {"layers": 1, "d_model": 6, "d_ff": 5, "max_positions": 7}
    model, batch = small_model(**sizes, dropout=0.2, attention_dropout=0.1, **changes), random_batch()
    model.loss(*batch, key=(1,)).smoothed.backward()

    def loss_at(place, nudge):
        model.weights.data[place] += nudge
        with no_grad():
            loss = float(model.loss(*batch, key=(1,)).smoothed)
        model.weights.data[place] -= nudge
        return loss

    expected = [
        (loss_at(place, 1e-6) - loss_at(place, -1e-6)) / 2e-6 for place in range(model.parameter_count)
    ]
    assert_allclose(model.weights.grad, expected, rtol=1e-6, atol=1e-7)
    assert all(parameter.grad.any() for parameter in model.weights.values())


@pytest.mark.parametrize("changes", VARIANTS)
def test_padding_and_later_tokens_change_nothing_earlier(changes):
    model, (source, target) = small_model(**changes), random_batch()
    logits = model.logits(source, target).data
    padded = [np.pad(side, ((0, 0), (0, 2))) for side in (source, target)]
    assert_allclose(model.logits(*padded).data[:, :5], logits, atol=1e-12)
    assert float(model.loss(*padded).smoothed) == pytest.approx(float(model.loss(source, target).smoothed))

    target[1, 2] = 4 + (target[1, 2] == 4)
    changed = model.logits(source, target).data
    assert_array_equal(changed[1, :3], logits[1, :3])
    assert not np.allclose(changed[1, 3], logits[1, 3])


def test_a_padded_batch_has_the_loss_of_its_unpadded_sentences():
    model, batch = small_model(), random_batch()
    alone = [model.loss(*(side[row][side[row] != 0][None] for side in batch)) for row in range(3)]
    together = model.loss(*batch)
    assert float(together.smoothed) == pytest.approx(sum(float(loss.smoothed) for loss in alone))
    assert together.tokens == 12


@pytest.mark.parametrize("changes", VARIANTS)
def test_the_cache_gives_what_the_whole_decoder_gives(changes):
    model, (source, inputs) = small_model(**changes), random_batch()
    memory, run = model.encode(source, Pass()), Pass(cache=Cache())
    steps = [model.decode(part, memory, source, run).data for part in np.split(inputs, [1, 3], axis=1)]
    assert_allclose(np.concatenate(steps, 1), model.decode(inputs, memory, source, Pass()).data, atol=1e-12)


def test_attention_weights_of_every_layer_and_head():
    weights = small_model().attention_weights(*random_batch())
    shapes = {"encoder.{}.self_attention": (7, 7), "decoder.{}.self_attention": (5, 5)}
    shapes["decoder.{}.cross_attention"] = (5, 7)
    expected = {name.format(layer): (3, 2, *shape) for name, shape in shapes.items() for layer in range(2)}
    assert {name: array.shape for name, array in weights.items()} == expected
    assert all(np.allclose(array.sum(-1), 1) for array in weights.values())
    assert not weights["decoder.1.cross_attention"][1, :, :, 4:].any()
    assert not np.triu(weights["decoder.0.self_attention"], 1).any()


def test_each_site_has_a_dropout_key_of_its_own():
    run = Pass(key=(7,))
    assert [run.next_key(), run.next_key(), Pass().next_key()] == [(7, 0), (7, 1), None]


def test_initialisation():
    weights = Transformer(Config(vocab_size=500, layers=1, d_model=64, d_ff=96, heads=4)).weights
    assert weights["embedding"].data.std() == pytest.approx(64**-0.5, rel=0.02)
    for name, fans in {
        "self_attention.w_q": 64 + 192,
        "self_attention.w_o": 128,
        "feed_forward.w1": 160,
    }.items():
        assert abs(weights[f"encoder.0.{name}"].data).max() == pytest.approx((6 / fans) ** 0.5, rel=0.01)


def test_parameters_stay_views_of_the_flat_buffers():
    weights = small_model().weights
    weights.grad[:] = 1
    for parameter in weights.values():
        parameter.data, parameter.grad = np.full(parameter.shape, 2.0), None
    assert (weights.data == 2).all() and not weights.grad.any()


def test_a_graph_from_before_an_update_is_refused():
    model = small_model()
    loss = model.loss(*random_batch())
    Adam(model.weights).step(0.1)
    with pytest.raises(RuntimeError, match="changed after it was used"):
        loss.smoothed.backward()


@pytest.mark.parametrize("token", [-1, 13])
def test_ids_out_of_range_are_refused(token):
    for side in range(2):
        batch = random_batch()
        batch[side][1, -1] = token
        with pytest.raises(UserError, match="0 to 12"):
            small_model().loss(*batch)
