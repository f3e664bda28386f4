"""What counts in a score: the settings of EVALB (Sekine and Collins), and its parameter files."""

import logging
from typing import Any, NamedTuple

from minitransformer.data.text import Encoding, clean, held, read_lines
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

log = logging.getLogger(__name__)

Pairs = frozenset[frozenset[str]]


class Parameters(NamedTuple):
    labelled: bool = True  # must the labels match, as well as the spans?
    cutoff: int = 40  # sentences of up to this many words also get a score of their own
    deleted: frozenset[str] = frozenset()  # removes a word with such a tag, but only a phrase's brackets
    deleted_for_length: frozenset[str] = frozenset()
    equal_labels: Pairs = frozenset()
    equal_words: Pairs = frozenset()

    def same_label(self, first: str, second: str) -> bool:
        return first == second or {first, second} in self.equal_labels

    def same_word(self, first: str, second: str) -> bool:
        return first == second or {first, second} in self.equal_words


COLLINS = Parameters(
    deleted=frozenset({"TOP", "-NONE-", ",", ":", "``", "''", "."}),
    deleted_for_length=frozenset({"-NONE-"}),
    equal_labels=frozenset({frozenset({"ADVP", "PRT"})}),
)

_NUMBERS = {"LABELED": "labelled", "CUTOFF_LEN": "cutoff", "DEBUG": None, "MAX_ERROR": None}
_LABELS = {"DELETE_LABEL": "deleted", "DELETE_LABEL_FOR_LENGTH": "deleted_for_length"}
_PAIRS = {"EQ_LABEL": "equal_labels", "EQ_WORD": "equal_words"}


def read_parameters(path: PathLike, encoding: Encoding = None) -> Parameters:
    """DEBUG and MAX_ERROR have no effect: scoring never stops early."""
    found: dict[str, Any] = Parameters()._asdict()
    for number, line in enumerate(map(clean, held(read_lines(path, encoding), path)), 1):
        if not line or line.startswith("#"):
            continue
        key, *values = line.split()
        if key in _NUMBERS and len(values) == 1 and values[0].isdecimal() and len(values[0]) < 10:
            if field := _NUMBERS[key]:
                found[field] = type(found[field])(int(values[0]))
        elif key in _LABELS and len(values) == 1:
            found[_LABELS[key]] |= set(values)
        elif key in _PAIRS and len(values) == 2:
            found[_PAIRS[key]] |= {frozenset(values)}
        elif key == "QUOTE_LABEL":
            log.warning(f"{path}, line {number}: QUOTE_LABEL is ignored, so a mistagged quote is an error")
        else:
            raise UserError(
                f"{path}, line {number}: {line[:40]!r} is not a parameter of EVALB: "
                "write lines such as LABELED 1, CUTOFF_LEN 40, DELETE_LABEL TOP and EQ_LABEL ADVP PRT"
            )
    return Parameters(**found)
