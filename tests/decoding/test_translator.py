import pickle
import threading

import pytest
from threadpoolctl import threadpool_info

import minitransformer
from minitransformer import Config, Transformer, UserError
from minitransformer.data import prepare_files
from minitransformer.decoding import Translator
from minitransformer.decoding.sentences import join_sentences, split_sentences
from minitransformer.training import average
from tests.helpers import SMALL, toy_pairs, write_lines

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
    lines = [*SOURCES * 2, "The dog sees the cat, " * 430, *SOURCES * 3]
    outputs = translator.translate(lines)
    assert len(outputs) == 101 and all(outputs)
    assert outputs[:20] == outputs[-20:] == translator.translate(SOURCES)
    assert f"line 41 has {len(translator.vocabulary.encode(lines[40]))} tokens" in caplog.text
    with pytest.raises(UserError, match="line 2 has 30000 tokens"):
        translator.translate(["", "dog " * 30_000])


SIX = "A dog runs.|A girl is 5.|Two men are cooking.|A woman sings.|A boy plays football.|The cat sleeps."


def test_every_sentence_of_a_line_is_translated(cli, tmp_path):
    sentences, translator = SIX.split("|"), minitransformer.load("en-de-tiny")
    apart, line = translator.translate(sentences), " ".join(sentences)
    result = cli("translate", "en-de-tiny", "--input", file := write_lines(tmp_path / "in", [line, "", line]))
    assert result.out.splitlines() == [" ".join(apart), "", " ".join(apart)] and not result.err
    whole = cli("translate", "en-de-tiny", "--input", file, "--whole-lines").out.splitlines()[0]
    assert [whole] == translator.translate([line], split=False) != [" ".join(apart)]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "Dr. J. Smith pays 3.50 dollars in St. Louis."),
        ("en", "is it a dog? |it is. |good"),
        ("en", '"Run!" she said. |He ran.'),
        ("en", '"A dog runs. |A cat sleeps. |A boy plays."'),
        ("en", "1. Sit down. 😀"),
        ("de", "Am 3. Oktober kam er. |Gut."),
        ("zh", "他来了。|她走了。"),
        ("hi", "मैं ठीक हूँ। |तुम कैसे हो?"),
    ],
)
def test_where_a_line_is_split(language, text):
    sentences = split_sentences(text.replace("|", ""), language)
    assert sentences == text.split("|")
    assert join_sentences([one.strip() for one in sentences]) == text.replace("|", "")


def test_the_cap_follows_the_training_data_and_is_stored(tmp_path, corpus):
    pairs = [(source, "क" * 4 * len(corpus.vocabulary.encode(source))) for source in SOURCES]  # in bytes
    files = [
        write_lines(tmp_path / f"a.{name}", side)
        for name, side in zip(("en", "hi"), zip(*pairs, strict=True), strict=True)
    ]
    data = prepare_files(tmp_path / "data", files, files, vocabulary=corpus.vocabulary)
    minitransformer.train(data, tmp_path / "run", SMALL, steps=1, progress=False)
    average(tmp_path / "run", tmp_path / "mean", last=1)

    talker = parrot(corpus, "▁Hund")
    talker.model.trained_on = minitransformer.load(tmp_path / "mean").model.trained_on
    assert talker.model.trained_on.languages == ("en", "hi")
    for (_, target), output in zip(pairs, talker.translate(SOURCES, beam=1), strict=True):
        assert len(output.split()) > len(corpus.vocabulary.encode(target))


def test_a_corpus_of_even_lengths_has_the_papers_cap(translator):
    assert translator.model.trained_on.longest_output(20) == 70


def test_an_output_that_reaches_the_cap_is_reported_with_its_line(corpus, translator, caplog):
    translator.translate(SOURCES)
    assert not caplog.text
    parrot(corpus, "▁Hund").translate(["", "A dog.", "", "A cat.", "A cow."], first_line=11)
    assert "lines 12, 14-15 reached the cap" in caplog.text


def test_mistakes_are_explained(translator):
    with pytest.raises(TypeError, match="a list"):
        translator.translate("A dog.")
    for options in ({"beam": 0}, {"alpha": -1}, {"alpha": float("nan")}, {"batch_size": 0}, {"threads": 0}):
        with pytest.raises(UserError, match="must be"):
            translator.translate(["A dog."], **options)


def test_a_translator_can_be_sent_to_another_process(trained):
    translator = minitransformer.load(trained)
    assert pickle.loads(pickle.dumps(translator)).translate(["A dog."]) == translator.translate(["A dog."])


def test_a_line_past_the_limit_is_refused_before_it_is_split(trained, monkeypatch):
    monkeypatch.setattr("sentencex.segment", None)
    with pytest.raises(UserError, match="over the limit"):
        minitransformer.load(trained).translate(["1. " * 40_000])


def test_one_pair_is_not_taken_for_two(trained):
    with pytest.raises(TypeError, match="a list of pairs"):
        minitransformer.load(trained).score_pairs(("Hi", "Ja"))
