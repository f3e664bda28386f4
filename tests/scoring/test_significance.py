import json
import tracemalloc

import pytest
import sacrebleu
from sacrebleu.significance import PairedTest

from minitransformer.scoring import bleu, score
from tests.helpers import toy_pairs, write_lines

REFERENCES = [target for _, target in toy_pairs(80)]


def spoiled(every, start=0):
    """With a wrong word in one line of so many."""
    return [
        line.replace(" ", " nie ", 1) if n % every == start else line for n, line in enumerate(REFERENCES)
    ]


def test_the_scores_are_sacrebleus_with_every_reference():
    outputs, references = spoiled(2), [REFERENCES, spoiled(4)]
    report = score(outputs, *references)
    assert report.bleu == sacrebleu.corpus_bleu(outputs, references).score > score(outputs, REFERENCES).bleu
    assert report.chrf == sacrebleu.corpus_chrf(outputs, references).score
    assert report.signature.startswith("nrefs:2|case") and "nc:6|nw:0" in report.chrf_signature


def test_four_times_the_sentences_halve_the_interval():
    few, many = (score(spoiled(2) * times, REFERENCES * times) for times in (1, 4))
    for name in ("bleu", "chrf"):
        (low, high), (lower, upper) = few.interval[name], many.interval[name]
        assert low < lower < getattr(few, name) < upper < high
        assert (high - low) / (upper - lower) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("ours", "theirs", "is_luck", "words"),
    [
        (spoiled(10), spoiled(2), False, ["gain", "is unlikely to be luck"]),
        (spoiled(2), spoiled(10), False, ["loss", "is unlikely to be luck"]),
        (spoiled(5), spoiled(6, 1), True, ["may be luck"]),
        (spoiled(2), spoiled(2), True, ["BLEU is the same for both"]),
    ],
)
def test_a_paired_test(cli, tmp_path, ours, theirs, is_luck, words):
    files = [write_lines(tmp_path / str(n), lines) for n, lines in enumerate([ours, REFERENCES, theirs])]
    command = "score", *files[:2], "--against", files[2]
    facts = json.loads(cli(*command, "--json").out)
    assert [p > 0.05 for p in (facts["p_value"]["bleu"], facts["p_value"]["chrf"])] == [is_luck] * 2
    assert facts["against"]["bleu"] == bleu(theirs, REFERENCES).bleu and 0 < facts["chrf"] < 100
    assert all(word in cli(*command).out.splitlines()[-1] for word in words)


def test_the_file_of_another_length_is_named(cli, tmp_path):
    good, short = write_lines(tmp_path / "good", REFERENCES), write_lines(tmp_path / "short", REFERENCES[1:])
    for rest in ([short], ["--against", short]):
        done = cli("score", good, good, *rest)
        assert done.status and "short" in done.err and "79" in done.err


def test_evaluate_takes_more_references_and_another_output(cli, trained, corpus, tmp_path):
    command, kept = ("evaluate", trained, corpus.folder, "--json"), tmp_path / "out"
    assert json.loads(cli(*command, "--output", kept).out)["bleu"] < 99
    facts = json.loads(cli(*command, "--references", kept, "--against", kept).out)
    assert facts["bleu"] == pytest.approx(100) and facts["p_value"] == {"bleu": 1, "chrf": 1}
    assert facts["model"] == str(trained / "model")


def test_japanese_is_scored_by_characters_without_mecab(monkeypatch, caplog):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert (
        "tok:char" in bleu(["これはペンです。"], ["これはペンです。"]).signature
        and "sacrebleu[ja]" in caplog.text
    )


def test_intervals_and_p_are_sacrebleus():
    ours, theirs, references = spoiled(5)[1:], spoiled(6, 1)[1:], REFERENCES[1:]
    report = score(ours, references, against=theirs)
    metrics = {
        "bleu": sacrebleu.BLEU(references=[references]),
        "chrf": sacrebleu.CHRF(references=[references]),
    }
    _, table = PairedTest([("", ours), ("", theirs)], metrics, None, "bs")()
    _, *columns = table.values()
    for name, (first, second) in zip(metrics, columns, strict=True):
        assert report.interval[name] == pytest.approx(
            (first.score - first.ci, first.score + first.ci), abs=1e-3
        )
        assert report.p_value[name] == pytest.approx(second.p_value, abs=2e-3)


def test_a_blank_is_a_missing_reference():
    outputs = [" ".join(line.split()[:4]) for line in REFERENCES]
    alone = score(outputs, REFERENCES)
    second = [REFERENCES[0], *[" "] * (len(REFERENCES) - 1)]
    for references in ([REFERENCES, second], [second, REFERENCES]):
        report = score(outputs, *references)
        assert (report.bleu, report.chrf) == (alone.bleu, alone.chrf) and report.bleu < 60
        assert report.signature.startswith("nrefs:var|")


def test_a_line_costs_little_memory():
    lines = REFERENCES * 20
    score(REFERENCES, REFERENCES)  # for the imports
    tracemalloc.start()
    score(lines, lines)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / len(lines) < 2000  # 400 MB at the limit of 200,000 lines
