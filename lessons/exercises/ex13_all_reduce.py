"""Exercise 13: training on several GPUs.

In an all-reduce, each of R ranks starts with its own array x (n,), and ends with the sum of them all. Unlike
the lesson's, your function is just one rank, as it would be on real hardware. The checks run it R times at
once, with `rank` from 0 to R - 1. The ranks may learn of each other's arrays only through messages.
As in the lesson, a rank may overwrite its own x, but it must still return the sum.

A message is one array of numbers, which may be empty. It is copied as it is sent. Ranks move in step: a
call returns when every rank has made its own, so they must all make the same number of calls.
"""

from collections.abc import Callable

import numpy as np

from autograd import Array


def combine(mean_grads: list[Array], tokens: list[int]) -> Array:
    """The gradient of the mean loss for a token of the whole batch.

    Rank i had tokens[i] real tokens, and mean_grads[i] (n,) is the gradient of its own mean loss. A rank
    may have had 0 tokens, and then its gradient is zeros. At least one had some. Return (n,).
    """
    # BEGIN SOLUTION
    return np.array(tokens) @ np.array(mean_grads) / sum(tokens)
    # MISTAKE: return np.mean(mean_grads, axis=0)
    # HINT: That is a mean of means. A token on a rank with few must not count for more than any other.
    # MISTAKE: return np.array(tokens) @ np.array(mean_grads)
    # HINT: That is the gradient of the summed loss. We want that of the mean.
    # END SOLUTION


def ring_all_reduce(rank: int, ranks: int, x: Array, pass_on: Callable[[Array], Array]) -> Array:
    """Return the sum (n,) of every rank's x. R is `ranks`, and may be 1. n may be less than R.

    `pass_on(message)` sends to rank (rank + 1) % R, and returns the message of rank (rank - 1) % R.
    There are two parts:

    - "sum": every rank ends with the right sum, by any method that takes at most 100 calls.
    - "traffic": it does so in at most 2 (R - 1) calls, with at most ceil(n / R) numbers in each message.
      So cut x into R chunks, then reduce-scatter, then all-gather.
    """
    # BEGIN SOLUTION
    chunks = np.array_split(x, ranks)
    for turn in range(ranks - 1):  # reduce-scatter: we end with the whole sum of chunk rank + 1
        arriving = (rank - turn - 1) % ranks
        chunks[arriving] = chunks[arriving] + pass_on(chunks[(rank - turn) % ranks])
    for turn in range(ranks - 1):  # all-gather
        # MISTAKE: for turn in range(0):
        # HINT: After the reduce-scatter, each rank has the whole sum of only one chunk. Pass it on.
        arriving = (rank - turn) % ranks
        chunks[arriving] = pass_on(chunks[(rank - turn + 1) % ranks])
        # MISTAKE: chunks[arriving] = chunks[arriving] + pass_on(chunks[(rank - turn + 1) % ranks])
        # HINT: In the all-gather, what arrives is already a whole sum. Adding counts some ranks twice.
    return np.concatenate(chunks)
    # MISTAKE: return np.concatenate(chunks) / ranks
    # HINT: That is the mean. We want the sum.
    # END SOLUTION


def butterfly_all_reduce(rank: int, ranks: int, x: Array, swap: Callable[[int, Array], Array]) -> Array:
    """A variant, with fewer calls and larger messages. Return the sum (n,) of every rank's x.

    R is `ranks`, and is 1, 2, 4 or 8. `swap(partner, message)` sends to the rank `partner`, and returns that
    rank's message. The partner must name you in the same call. Make at most log2(R) calls, with at most n
    numbers in each message.
    """
    # BEGIN SOLUTION
    total = x
    for bit in range(ranks.bit_length() - 1):
        total = total + swap(rank ^ (1 << bit), total)
        # MISTAKE: total = total + swap(rank ^ (1 << bit), x)
        # HINT: Each call must double the number of ranks that you have heard of. Send all that you know.
    return total
    # END SOLUTION
