"""A published vocabulary keeps its own ids, so 0 and 3 may be ordinary tokens."""

import numpy as np
import pytest

from minitransformer import UserError
from minitransformer.data import Vocabulary, prepare_files, prepare_named, prepare_text
from minitransformer.model.symbols import NO_TOKEN, Symbols
from tests.data.wmt14_in_small import TRAIN, as_extracted, members, write_files
from tests.helpers import toy_pairs, write_lines, write_sides

END, UNKNOWN = 200, 201


class Ascii(Vocabulary):
    """The letter "a" is token 0, "d" is token 3, and "~" is the end symbol."""

    file_name = "ascii"
    symbols = Symbols(NO_TOKEN, UNKNOWN, END, END)
    LETTERS = "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ.,\n\t".ljust(END, "#") + "~?"

    def encode_exactly(self, texts):
        return [[self.LETTERS.find(letter) % len(self) for letter in text] for text in texts]

    def spell(self, ids):
        return "".join(self.LETTERS[token] for token in ids)

    def __len__(self):
        return len(self.LETTERS)


@pytest.fixture
def vocabulary(corpus):
    return Ascii(corpus.vocabulary.serialised)


def test_pairs_end_and_are_padded_with_the_vocabularys_symbols(tmp_path, vocabulary):
    files = write_sides(tmp_path / "text", [("add", "d"), ("a", "a~d")])
    split = prepare_files(tmp_path / "data", files, vocabulary=vocabulary).split("train")
    assert split.source.padded(np.arange(2)).tolist() == [[0, 3, 3, END], [0, END, -1, -1]]
    assert split.target.padded(np.arange(2)).tolist() == [[3, END, -1, -1], [0, END, 3, END]]


def test_documents_end_with_the_vocabularys_symbol(tmp_path, vocabulary):
    files = [write_lines(tmp_path / name, [name]) for name in ("add", "d")]
    corpus = prepare_text(tmp_path / "data", files, files, vocabulary=vocabulary)
    assert corpus.documents("train").tokens.tolist() == [0, 3, 3, 55, END, 3, 55, END]
    assert corpus.document_texts("valid") == ["add\n", "d\n"]


def test_wmt14_keeps_the_spaces_of_a_vocabulary_that_is_not_one_of_words(tmp_path, vocabulary):
    folder = write_files(tmp_path / "given", as_extracted(members()))
    source = (
        prepare_named("wmt14", tmp_path / "data", folder=folder, vocabulary=vocabulary).split("train").source
    )
    assert vocabulary.spell(source.tokens).startswith(TRAIN["de"][0][0] + "~")


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_language_that_the_vocabulary_lacks_is_refused(tmp_path, vocabulary, side):
    pairs = [(english, "एक dog")[:: 1 if side == "target" else -1] for english, _ in toy_pairs(30)]
    files = write_sides(tmp_path / "text", pairs)
    with pytest.raises(UserError, match=f"{side} tokens are unknown .*33%.*leave out --vocab-from"):
        prepare_files(tmp_path / "data", files, vocabulary=vocabulary)
    assert sorted(tmp_path.iterdir()) == files


def test_a_few_unknown_tokens_are_counted(tmp_path, vocabulary, caplog):
    files = write_sides(tmp_path / "text", [("Doctors", "Ärzte"), ("dog", "Hund" * 20)])
    prepare_files(tmp_path / "data", files, files, vocabulary=vocabulary)
    assert caplog.text.count("unknown") == 1 and "1 of the 85 target tokens are unknown" in caplog.text
