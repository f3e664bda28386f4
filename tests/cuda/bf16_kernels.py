"""NVRTC builds each kernel of CuPy's own that bf16 asks for. test_real_wheel.py runs this as a program."""

import os

import numpy as np

import minitransformer
from minitransformer import Config, Transformer
from minitransformer.data.batching import made_up_batch
from minitransformer.experiments import selftest
from minitransformer.model.devices import open_device
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.workers import Workers
from tests.cuda.mock_runtime import mock_the_card
from tests.helpers import update

if __name__ == "__main__":
    mock_the_card(lambda source: "bfloat16" in source and "#define REAL" not in source)
    np.seterr(all="ignore")
    selftest.check_plain_ops(open_device("cuda", "bf16"))
    for changes in (
        {},
        {"norm": "pre", "positions": "learned", "attention_dropout": 0.1, "optimiser": "muon"},
    ):
        config = Config.preset("toy", vocab_size=51, dropout=0.1, precision="bf16", **changes)
        model, batch = Transformer(config, device="cuda"), made_up_batch(51, 100, 9)
        with Workers(model) as worker:
            assert update(worker, batch, 1, configured_optimiser(config)(model.weights), 1e-3)
            worker.measure(batch)
    translator = minitransformer.load("en-de-tiny", "cuda", "bf16")
    translator.translate(["A dog.", "Two men sing."], warn=False)
    translator.model.attention_weights(*batch)
    os._exit(0)  # CuPy would call the mock while Python takes it apart
