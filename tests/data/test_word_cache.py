import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data import word_cache
from minitransformer.data.corpus import BOUNDARY
from minitransformer.data.text import clean

# Words that agree in their first bytes, up to the length of a key and past it.
ALIKE = st.builds(
    lambda size, last: "a" * size + last, st.sampled_from([0, 7, 8, 16, 22, 23, 24]), st.sampled_from("abü")
)
WORDS = ALIKE | st.text(st.characters(codec="utf-8", exclude_characters="\0▁"))
SENTENCES = st.lists(WORDS, min_size=1, max_size=8).map(" ".join).map(clean).filter(bool)


@pytest.mark.parametrize(("slots", "pool"), [(1, 10_000), (1000, 10_000), (1000, 1)])
@given(blocks=st.lists(st.lists(SENTENCES, min_size=1, max_size=4), min_size=3, max_size=4))
def test_the_tokens_are_sentencepieces_whatever_collides_or_is_forgotten(corpus, slots, pool, blocks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(word_cache, "SLOTS", slots)
        patch.setattr(word_cache, "POOL_TOKENS", pool)
        cache = word_cache.WordCache(corpus.vocabulary)
        for block in blocks * 2:
            wanted = [
                token for sentence in block for token in (*corpus.vocabulary.encode(sentence), BOUNDARY)
            ]
            assert cache.encode(block).tolist() == wanted


def test_a_word_is_tokenised_once(corpus, monkeypatch):
    asked, encode = [], corpus.vocabulary.encode_exactly
    monkeypatch.setattr(
        corpus.vocabulary, "encode_exactly", lambda words: asked.extend(words) or encode(words)
    )
    cache = word_cache.WordCache(corpus.vocabulary)
    cache.encode(["the dog and the cat"])
    cache.encode(["the cat", "a dog"])
    assert " ".join(asked).split() == ["the", "dog", "and", "cat", "a"]
