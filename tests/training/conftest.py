import pytest

import minitransformer
from tests.helpers import SMALL


@pytest.fixture
def train(corpus, tmp_path):
    """Train the SMALL model into tmp_path / name, on two threads, and return that folder."""

    def train(name, steps, settings=None, data=corpus, **options):
        settings = (settings or {}) if options.get("resume") else SMALL | (settings or {})
        minitransformer.train(data, tmp_path / name, settings, steps=steps, **{"threads": 2} | options)
        return tmp_path / name

    return train
