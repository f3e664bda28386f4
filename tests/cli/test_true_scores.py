"""A score is for the right languages, and says truly how much of its text the model has seen."""

import json

import pytest

from minitransformer.data import prepare_files
from tests.helpers import toy_pairs, write_lines, write_sides


def test_a_count_of_seen_sentences_is_never_a_false_0(cli, trained, corpus, tmp_path):
    pairs = toy_pairs(300)
    files = write_sides(tmp_path / "train", pairs[240:]), write_sides(tmp_path / "valid", pairs[:20])
    other = prepare_files(tmp_path / "other", *files, vocabulary=corpus.vocabulary).folder
    cli("train", other, "--out", tmp_path / "child", "--init-from", trained, "--steps", 1)
    for model, data, count in [
        (trained, corpus.folder, 0),
        (trained, other, None),
        (tmp_path / "child", other, None),
    ]:
        command = "evaluate", model, data, "--split", "valid", "--beam", 1
        assert json.loads(cli(*command, "--json").out)["seen_in_training"] == count
        assert ("is unknown" in cli(*command).out) == (count is None)


@pytest.mark.parametrize(
    ("source", "target", "is_refused"), [("de", "en", True), ("en", "fr", True), ("en", "de", False)]
)
def test_other_languages_than_the_models_are_refused(cli, corpus, tmp_path, source, target, is_refused):
    files = [write_lines(tmp_path / f"text.{name}", ["Hello."]) for name in (source, target)]
    data = prepare_files(tmp_path / "data", files, test=files, vocabulary=corpus.vocabulary).folder
    for done in (cli("evaluate", "en-de-tiny", data), cli("score-pairs", "en-de-tiny", *files)):
        assert done.status == is_refused == ("translates only en-de" in done.err) == (not done.out)
