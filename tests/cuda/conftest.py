import pytest

from minitransformer.model.devices import open_device, precisions
from tests.cuda.backend import HAS_GPU, PRECISIONS


def pytest_report_header():
    return f"cupy: {'the real one, on a GPU' if HAS_GPU else 'the stand-in'}"


@pytest.fixture(params=PRECISIONS)
def device(request):
    if request.param not in precisions("cuda"):
        pytest.skip(f"needs a GPU that has {request.param}")
    return open_device("cuda", request.param)


@pytest.fixture
def cupy():
    return open_device("cuda", "fp32").xp


@pytest.fixture
def card():
    """The stand-in's. Change it with monkeypatch."""
    from cupy._card import card

    return card
