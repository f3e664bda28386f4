"""What an update asks of the host and of a card: `python -m tests.cuda.count_step`.

The real CuPy runs over the mock runtime. So the time is Python's and CuPy's, and not the driver's.
"""

import json
import os
import statistics
import sys
import time

import numpy as np

from minitransformer import Config, Transformer
from minitransformer.data.batching import made_up_batch
from minitransformer.training.choice import configured_optimiser
from minitransformer.training.workers import Workers
from tests.cuda.mock_runtime import counts, mock_the_card
from tests.helpers import update


def measure(preset, tokens, updates):
    config = Config.preset(preset, vocab_size=37_000 if preset == "base" else 8000)
    model, seconds = Transformer(config, device="cuda"), []
    if config.softmax_sample:
        model.token_chances = np.full(config.vocab_size, config.softmax_sample / config.vocab_size)
    optimiser, pool = configured_optimiser(config)(model.weights), model.device.xp.get_default_memory_pool()
    getattr(optimiser, "adam", optimiser).updates = 1  # or it would wait for a gradient, which never comes
    with Workers(model) as worker:
        for step in range(1, updates + 1):
            batch = made_up_batch(model.config.vocab_size, tokens, seed=step % 2)
            counts.clear()
            began = time.thread_time()
            assert update(worker, batch, step, optimiser, 1e-4)
            seconds.append(time.thread_time() - began)
    return {
        **counts,
        "host ms": round(1000 * statistics.median(seconds), 1),
        "pool GB": pool.total_bytes() / 1e9,
    }


if __name__ == "__main__":
    updates = int(sys.argv[1]) if sys.argv[1:] else 100
    mock_the_card()
    np.seterr(all="ignore")
    cases = ("tiny", 2048), ("base", 3_125), ("base", 25_000)
    found = {f"{preset} {tokens}": measure(preset, tokens, updates) for preset, tokens in cases}
    print(json.dumps(found), flush=True)
    os._exit(0)  # CuPy would call the mock while Python takes it apart
