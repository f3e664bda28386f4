import pytest

from minitransformer.data import download
from tests.data.wmt14_in_small import serving


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("MINITRANSFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    with serving() as running:
        yield running
