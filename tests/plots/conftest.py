import pytest

from minitransformer.decoding import Translator
from minitransformer.plots import attention_of
from tests.helpers import small_model
from tests.plots.samples import SENTENCE, TRANSLATION


@pytest.fixture(scope="session")
def translator(corpus):
    """Two layers and three heads, with random weights, so that no two maps are alike."""
    model = small_model(vocab_size=len(corpus.vocabulary), heads=3, max_positions=512)
    return Translator(model, corpus.vocabulary)


@pytest.fixture(scope="session")
def attention(translator):
    return attention_of(translator, SENTENCE, TRANSLATION)
