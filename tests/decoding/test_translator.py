import pickle
import threading

import pytest
from threadpoolctl import threadpool_info

import minitransformer
from minitransformer import Config, Transformer, UserError
from minitransformer.decoding import Translator
from tests.helpers import toy_pairs

SOURCES = [source for source, _ in toy_pairs(20)]


@pytest.fixture(scope="module")
def translator(trained):
    return minitransformer.load(trained)


def parrot(corpus, piece, **changes):
    """A model that says one token for ever."""
    model = Transformer(Config(len(corpus.vocabulary), layers=1, d_model=8, d_ff=6, heads=2, **changes))
    token = corpus.vocabulary.pieces(range(len(corpus.vocabulary))).index(piece)
    model.weights["embedding"].data[token] = model.weights["decoder.0.feed_forward.bias"].data = 5
    return Translator(model, corpus.vocabulary)


def test_batch_size_order_threads_and_cache_make_no_difference(translator):
    expected = translator.translate(SOURCES, batch_size=1, threads=1)
    assert len(set(expected)) > 5
    for options in ({"batch_size": 7, "threads": 3}, {"batch_size": 20}, {"cache": False}):
        assert translator.translate(SOURCES, **options) == expected
    assert translator.translate(SOURCES[::-1], batch_size=7) == expected[::-1]


def test_a_failure_in_one_thread_ends_the_search_and_leaves_blas_as_it_was(translator, monkeypatch):
    before, threads = threadpool_info(), []

    def fail(*arguments, **options):
        threads.append(threading.current_thread())
        raise UserError("planted")

    monkeypatch.setattr(translator, "_search", fail)
    for _ in range(2):
        with pytest.raises(UserError, match="planted"):
            translator.translate(SOURCES, batch_size=1, threads=2)
    assert threadpool_info() == before
    assert not any(thread.is_alive() for thread in threads)


def test_empty_lines_stay_empty(translator):
    first, *middle, last = translator.translate([SOURCES[0], "", " ", SOURCES[1]])
    assert first and last and middle == ["", ""]
    assert translator.translate([]) == []


@pytest.mark.parametrize(
    ("changes", "most"), [({}, 999), ({"positions": "learned", "max_positions": 56}, 56)]
)
def test_each_output_is_capped_by_its_own_source(corpus, changes, most):
    sources = ["A", max(SOURCES, key=len)]
    outputs = parrot(corpus, "▁Hund", **changes).translate(sources)
    assert [len(output.split()) for output in outputs] == [
        min(len(corpus.vocabulary.encode(source)) + 50, most) for source in sources
    ]


def test_a_model_cannot_write_a_line_break(corpus):
    assert parrot(corpus, "<0x0A>").translate(["A"]) == [""]


def test_a_very_long_line_is_translated_in_parts_with_a_warning(translator, caplog):
    lines = [*SOURCES * 2, "The dog sees the cat. " * 430, *SOURCES * 3]
    outputs = translator.translate(lines)
    assert len(outputs) == 101 and all(outputs)
    assert outputs[:20] == outputs[-20:] == translator.translate(SOURCES)
    assert f"line 41 has {len(translator.vocabulary.encode(lines[40]))} tokens" in caplog.text
    with pytest.raises(UserError, match="line 2 has 30000 tokens"):
        translator.translate(["", "dog " * 30_000])


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        (" ".join(SOURCES[:6]), True),
        (" ".join(SOURCES[:6]).lower(), True),
        ("Is it a dog? It is.", True),
        ("他来了。她走了。", True),
        ("Dr. J. Smith pays 3.50 dollars in St. Louis.", False),
    ],
)
def test_several_sentences_on_a_line_get_a_warning(translator, caplog, line, warns):
    translator.translate(["", line], beam=1)
    assert ("line 2 seems to hold several sentences" in caplog.text) == warns


def test_mistakes_are_explained(translator):
    with pytest.raises(TypeError, match="a list"):
        translator.translate("A dog.")
    for options in ({"beam": 0}, {"alpha": -1}, {"alpha": float("nan")}, {"batch_size": 0}, {"threads": 0}):
        with pytest.raises(UserError, match="must be"):
            translator.translate(["A dog."], **options)


def test_a_translator_can_be_sent_to_another_process(trained):
    translator = minitransformer.load(trained)
    assert pickle.loads(pickle.dumps(translator)).translate(["A dog."]) == translator.translate(["A dog."])
