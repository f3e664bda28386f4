import numpy as np


def combine(means, counts):
    return np.average(means, axis=0, weights=counts)


def ring_all_reduce(me, size, mine, shift):
    table = np.pad(mine, (0, -len(mine) % size)).reshape(size, -1)
    carried = table[me - 1]
    for hop in range(2, size + 1):
        carried = shift(carried) + table[me - hop]
    table[me] = carried
    for hop in range(1, size):
        table[me - hop] = carried = shift(carried)
    return table.ravel()[: len(mine)]


def butterfly_all_reduce(me, size, mine, trade):
    if size == 1:
        return mine
    half = size // 2
    both = mine + trade(me + half if me % size < half else me - half, mine)
    return butterfly_all_reduce(me, half, both, trade)
