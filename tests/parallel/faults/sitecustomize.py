"""With this folder on PYTHONPATH, FAULTS="kind rank step, ..." makes ranks misbehave. `step` may be 5+."""

import gc
import os
import signal
import time

CAUSE = "the planted cause"


def plant(faults):
    from minitransformer import Transformer

    healthy, once = Transformer.loss, set()

    def loss(self, source, target, key=None):
        result = healthy(self, source, target, key)
        for kind, rank, step in faults:
            if not key or not (key[1] >= int(step[:-1]) if "+" in step else key[1] == int(step)):
                continue
            if kind in ("hang", "SIGSTOP") and key[2] < 2:
                _shorten_the_timeout()
            if key[2] != int(rank):  # a rank's first piece has the rank's own number
                continue
            if kind == "infinite" or (kind == "overflow" and key not in once):
                once.add(key)
                result = result._replace(smoothed=_with_infinite_gradient(result.smoothed))
            elif kind == "memory" and key not in once:
                once.add(key)
                raise MemoryError
            elif kind == "raise":
                raise ZeroDivisionError(CAUSE)
            elif kind == "hang":
                time.sleep(600)
            elif kind == "drift":
                self.weights.data[:1] += 1e-3
            elif kind.startswith("SIG"):
                os.kill(os.getpid(), getattr(signal, kind))
        return result

    Transformer.loss = loss


def _shorten_the_timeout():
    """Only now, so that a slow start on a busy machine cannot pass for a hang."""
    from minitransformer.training.parallel import ProcessGroup

    for found in gc.get_objects():
        if issubclass(type(found), ProcessGroup):
            found.timeout /= 100


def _with_infinite_gradient(loss):
    from autograd.ops import Op

    return Op(lambda x: (x, lambda dy: (dy * float("inf"),)))(loss)


if os.environ.get("FAULTS"):
    plant([fault.split() for fault in os.environ["FAULTS"].split(",")])
