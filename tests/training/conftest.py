import pytest

import minitransformer
from tests.helpers import SMALL


@pytest.fixture
def train(corpus, tmp_path):
    """Train the SMALL model into tmp_path / name, on two threads, and return that folder."""

    def train(name, stop_after, settings=None, data=corpus, **options):
        settings = (settings or {}) if options.get("resume") else SMALL | (settings or {})
        options = {"threads": 2, "stop_after": stop_after} | options
        minitransformer.train(data, tmp_path / name, settings, **options)
        return tmp_path / name

    return train
