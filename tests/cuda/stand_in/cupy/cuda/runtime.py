from cupy._card import card


class CUDARuntimeError(RuntimeError):
    pass


def getDeviceCount():
    if card.fault:
        raise CUDARuntimeError(card.fault)
    return len(card.visible())


def getDeviceProperties(device):
    return {"name": b"stand-in"}


def driverGetVersion():
    return card.driver


def runtimeGetVersion():
    return 13000
