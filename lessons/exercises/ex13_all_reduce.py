"""Exercise 13: training on several workers.

In an all-reduce, each of W workers starts with its own array x (N,), and ends with the sum of them all. Your
function is one worker. The checks run it W times at once, with `rank` from 0 to W - 1, and the workers may
learn of each other's arrays only through messages.

A message is one array of numbers, which may be empty. It is copied as it is sent. Workers move in step: a
call returns when every worker has made its own, so they must all make the same number of calls.
"""

from collections.abc import Callable

import numpy as np

from autograd import Array


def combine(mean_grads: list[Array], tokens: list[int]) -> Array:
    """The gradient of the mean loss for a token of the whole batch.

    Worker i had tokens[i] real tokens, and mean_grads[i] (N,) is the gradient of its own mean loss. A worker
    may have had 0 tokens, and then its gradient is zeros. At least one had some. Return (N,).
    """
    # BEGIN SOLUTION
    return np.array(tokens) @ np.array(mean_grads) / sum(tokens)
    # MISTAKE: return np.mean(mean_grads, axis=0)
    # HINT: That is a mean of means. A token on a worker with few must not count for more than any other.
    # MISTAKE: return np.array(tokens) @ np.array(mean_grads)
    # HINT: That is the gradient of the summed loss. We want that of the mean.
    # END SOLUTION


def ring_all_reduce(rank: int, workers: int, x: Array, pass_on: Callable[[Array], Array]) -> Array:
    """Return the sum (N,) of every worker's x. W is `workers`, and may be 1. N may be less than W.

    `pass_on(message)` sends to worker (rank + 1) % W, and returns the message of worker (rank - 1) % W.
    There are two parts:

    - "sum": every worker ends with the right sum, by any method that takes at most 100 calls.
    - "traffic": it does so in at most 2 (W - 1) calls, with at most ceil(N / W) numbers in each message.
      So cut x into W chunks, then reduce-scatter, then all-gather.
    """
    # BEGIN SOLUTION
    chunks = np.array_split(x, workers)
    for turn in range(workers - 1):  # reduce-scatter: we end with the whole sum of chunk rank + 1
        arriving = (rank - turn - 1) % workers
        chunks[arriving] = chunks[arriving] + pass_on(chunks[(rank - turn) % workers])
    for turn in range(workers - 1):  # all-gather
        # MISTAKE: for turn in range(0):
        # HINT: After the reduce-scatter, each worker has the whole sum of only one chunk. Pass it on.
        arriving = (rank - turn) % workers
        chunks[arriving] = pass_on(chunks[(rank - turn + 1) % workers])
        # MISTAKE: chunks[arriving] = chunks[arriving] + pass_on(chunks[(rank - turn + 1) % workers])
        # HINT: In the all-gather, what arrives is already a whole sum. Adding counts some workers twice.
    return np.concatenate(chunks)
    # MISTAKE: return np.concatenate(chunks) / workers
    # HINT: That is the mean. We want the sum.
    # END SOLUTION


def butterfly_all_reduce(rank: int, workers: int, x: Array, swap: Callable[[int, Array], Array]) -> Array:
    """A variant, with fewer calls and larger messages. Return the sum (N,) of every worker's x.

    W is `workers`, and is 1, 2, 4 or 8. `swap(partner, message)` sends to the worker whose rank is `partner`,
    and returns that worker's message. The partner must name you in the same call. Make at most log2(W)
    calls, with at most N numbers in each message.
    """
    # BEGIN SOLUTION
    total = x
    for bit in range(workers.bit_length() - 1):
        total = total + swap(rank ^ (1 << bit), total)
        # MISTAKE: total = total + swap(rank ^ (1 << bit), x)
        # HINT: Each call must double the number of workers that you have heard of. Send all that you know.
    return total
    # END SOLUTION
