"""What one step of base asks of a card, counted by the stand-in: `python -m tests.cuda.count_step`.

Bytes are those of each launch's arrays, once each, so they are an estimate of the traffic.
"""

import os

from minitransformer import Adam, Config, Transformer
from minitransformer.data.batching import made_up_batch
from minitransformer.training.loop import accumulate_gradients
from minitransformer.training.workers import Workers

if __name__ == "__main__":
    os.environ["STAND_IN"] = "1"
    __import__("tests.cuda.backend")
    from cupy._card import card

    model = Transformer(Config.preset("base"), device="cuda")
    adam, worker = Adam(model.weights), Workers(model)
    card.only_count = True
    card.counts.clear()
    accumulate_gradients(worker, made_up_batch(model.config.vocab_size, model.config.batch_tokens), step=1)
    adam.step(1e-4)  # as the loop would, if the numbers were real
    model.weights.mark_changed()
    print({**card.counts, "peak bytes": card.pool.total_bytes()})
