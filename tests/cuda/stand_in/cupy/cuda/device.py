from cupy._card import card

_HANDLE = 0xB1A5


def get_cublas_handle():
    return _HANDLE


class Device:
    id = 0
    compute_capability = property(lambda self: card.capability)
    mem_info = property(lambda self: (card.memory - card.pool.used_bytes(), card.memory))
    attributes = property(lambda self: {"MaxSharedMemoryPerBlockOptin": card.shared_bytes})

    def synchronize(self):
        card.counts["syncs"] += 1
