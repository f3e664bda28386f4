import pytest

from minitransformer.decoding import Translator
from minitransformer.plots import attention_of
from minitransformer.pretrained import GPT2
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


@pytest.fixture(scope="session")
def language_model(corpus):
    """One of our own, with as many heads as GPT-2, and with first weights so large that they all differ."""
    sizes = {"vocab_size": len(corpus.vocabulary), "layers": 2, "d_model": 24, "d_ff": 16, "heads": 12}
    return Translator(GPT2(GPT2.Config.preset("lm", init_std=0.5, **sizes)), corpus.vocabulary)
