from cupy._card import card

_HANDLE = 0xB1A5


def get_cublas_handle():
    return _HANDLE


class Device:
    pci_bus_id = property(lambda self: f"0000:{card.visible()[self.id]}")
    compute_capability = property(lambda self: card.capability)
    mem_info = property(lambda self: (card.memory - card.pool.used_bytes(), card.memory))
    attributes = property(lambda self: {"MaxSharedMemoryPerBlockOptin": card.shared_bytes})

    def __init__(self, device=None):
        self._id = card.current if device is None else device

    id = property(lambda self: self._id)

    def use(self):
        assert card.pool.used_bytes() == 0 or self.id == card.current, "arrays were made on another card"
        card.current = self.id

    def synchronize(self):
        card.counts["syncs"] += 1
