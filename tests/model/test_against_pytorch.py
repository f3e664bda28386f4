"""The same weights in PyTorch's own encoder and decoder layers, and in the benchmarks' peer."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from benchmarks.peer import Peer, PeerTrainer
from minitransformer import Adam
from minitransformer.data.symbols import PAD, START
from minitransformer.training import learning_rate
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.workers import Workers
from tests.helpers import random_batch, small_model, update

pytestmark = pytest.mark.extras
torch.set_num_threads(1)  # on models this small, its threads only spin


class StockPeer(Peer):
    """The peer's embeddings and loss, around nn.TransformerEncoderLayer and nn.TransformerDecoderLayer."""

    def __init__(self, model):
        super().__init__(model)
        config = self.config

        def stock(kind, attentions):
            pre = config.norm == "pre"
            layer = kind(config.d_model, config.heads, config.d_ff, 0.0, "relu", 1e-6, True, pre)
            for name in attentions:  # the paper's have no biases
                setattr(
                    layer,
                    name,
                    nn.MultiheadAttention(config.d_model, config.heads, bias=False, batch_first=True),
                )
            return layer.double()

        self.attentions = {"encoder": ["self_attn"], "decoder": ["self_attn", "multihead_attn"]}
        for stack, kind in {
            "encoder": nn.TransformerEncoderLayer,
            "decoder": nn.TransformerDecoderLayer,
        }.items():
            setattr(
                self, stack, nn.ModuleList(stock(kind, self.attentions[stack]) for _ in range(config.layers))
            )
        for name, array in self.arrays().items():
            array[...] = model.weights[name].data

    def arrays(self):
        if not hasattr(self, "attentions"):
            return {}
        named = {}
        for stack, attentions in self.attentions.items():
            for number, layer in enumerate(getattr(self, stack)):
                sublayers = {}
                for ours, theirs in zip(["self_attention", "cross_attention"], attentions, strict=False):
                    attention = getattr(layer, theirs)
                    matrices = *attention.in_proj_weight.chunk(3), attention.out_proj.weight
                    sublayers[ours] = dict(zip(["w_q", "w_k", "w_v", "w_o"], matrices, strict=True))
                first, second = layer.linear1, layer.linear2
                sublayers["feed_forward"] = {
                    "w1": first.weight,
                    "b1": first.bias,
                    "w2": second.weight,
                    "b2": second.bias,
                }
                for place, (sublayer, own) in enumerate(sublayers.items(), 1):
                    norm = getattr(layer, f"norm{place}")
                    own |= {"gain": norm.weight, "bias": norm.bias}
                    named |= {
                        f"{stack}.{number}.{sublayer}.{key}": t.t().detach().numpy() for key, t in own.items()
                    }
        return {name: array for name, array in super().arrays().items() if ".norm" not in name} | named

    def _hidden(self, source, target, *_):
        memory, x = self.embed(source), self.embed(nn.functional.pad(target[:, :-1], (1, 0), value=START))
        for layer in self.encoder:
            memory = layer(memory, src_key_padding_mask=source == PAD)
        memory = self.encoder_norm(memory)
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        for layer in self.decoder:
            x = layer(x, memory, tgt_mask=future, memory_key_padding_mask=source == PAD)
        return self.decoder_norm(x)[target != PAD]


PEERS = [
    (StockPeer, {}),
    (StockPeer, {"norm": "pre", "positions": "learned"}),
    (Peer, {}),
    (Peer, {"norm": "pre", "positions": "learned", "d_k": 3, "d_v": 5}),
    (Peer, {"positions": "rotary", "rotary_base": 30}),
]


def assert_same(arrays, peer, tolerance):
    assert arrays.keys() == peer.arrays().keys()
    for name, theirs in peer.arrays().items():
        assert_allclose(arrays[name], theirs, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("kind", "changes"), PEERS)
def test_logits_loss_and_gradients(kind, changes):
    model, batch = small_model(**changes), random_batch()
    peer = kind(model)
    their_logits = peer(*map(torch.from_numpy, batch)).detach().numpy()
    assert_allclose(model.logits(*batch).data[batch.target != PAD], their_logits, rtol=0, atol=1e-9)

    loss, their_loss = model.loss(*batch), peer.loss(batch)
    assert float(loss.smoothed) / loss.tokens == pytest.approx(their_loss.item(), abs=1e-9)

    (loss.smoothed / loss.tokens).backward()
    their_loss.backward()
    for parameter in peer.parameters():
        parameter.data = parameter.grad  # so that arrays() names the gradients
    assert_same(model.weights.views(model.weights.grad), peer, 1e-9)


@pytest.mark.parametrize(("kind", "changes"), PEERS)
def test_weights_after_20_adam_steps(kind, changes):
    model = small_model(warmup=8, lr_scale=0.2, piece_tokens=8, **changes)
    before, adam, theirs = model.weights.data.copy(), Adam(model.weights), PeerTrainer(kind(model))
    with Workers(model, threads=2) as workers:
        for step in range(1, 21):
            update(workers, random_batch(step), step, adam, learning_rate(step, 12, 8, 0.2))
            theirs.update(random_batch(step), step)
    assert np.abs(model.weights.data - before).mean() > 0.01
    assert_same(model.weights.views(model.weights.data), theirs.peer, 1e-6)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_weights_after_20_steps_of_another_recipe(optimiser):
    recipe = {"optimiser": optimiser, "weight_decay": 0.3, "beta1": 0.8, "beta2": 0.9, "schedule": "flat"}
    recipe["adam_scale"] = 0.5
    model = small_model(warmup=8, encoder_layers=3, decoder_layers=1, positions="learned", d_v=9, **recipe)
    ours, theirs = configured_optimiser(model.config)(model.parameters()), PeerTrainer(Peer(model))
    before = model.weights.data.copy()
    with Workers(model, threads=2) as workers:
        for step in range(1, 21):
            update(workers, random_batch(step), step, ours, 0.01 * min(1, step / 8))
            theirs.update(random_batch(step), step)
    assert np.abs(model.weights.data - before).mean() > 0.01
    assert_same(model.weights.views(model.weights.data), theirs.peer, 1e-6)


def test_the_peer_has_our_sampled_softmax():
    model, batch = small_model(label_smoothing=0.0, softmax_sample=3), random_batch()
    model.token_chances = np.full(13, 0.3)
    loss = model.loss(*batch, key=(4, 2))
    assert float(loss.smoothed) != pytest.approx(float(model.loss(*batch).smoothed))
    assert Peer(model).loss(batch, (4, 2)).item() == pytest.approx(float(loss.smoothed) / loss.tokens)
