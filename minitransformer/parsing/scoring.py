"""Bracket recall, precision and F1, as EVALB computes them.

A bracket is a label and a span of words. Counts are pooled over all sentences. Three things differ from
EVALB, to avoid its pitfalls: a root called ROOT or nothing counts as TOP, a word tagged XX takes its tag
from the other tree, and a sentence of punctuation alone counts as scored.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from minitransformer.parsing.parameters import COLLINS, Parameters
from minitransformer.parsing.trees import NO_TAG, TRACE, WRAPPERS, Tree, Word, bare_label
from minitransformer.system.errors import UserError

SCORED, ERROR, SKIPPED = 0, 1, 2  # EVALB's numbers. ERROR: the words differ. SKIPPED: the parse failed
_SEVERAL = "()"  # joins the trees of one line. No file can hold this label, and it is not scored


class Bracket(NamedTuple):
    label: str
    start: int
    stop: int

    def crosses(self, other: "Bracket") -> bool:
        first, second = (self, other) if self.start < other.start else (other, self)
        return first.start < second.start < first.stop < second.stop


class Counts(NamedTuple):
    """One sentence's line of EVALB's table."""

    length: int
    status: int
    matched: int = 0
    gold: int = 0
    test: int = 0
    crossing: int = 0  # test brackets that overlap a gold one, with neither inside the other
    words: int = 0
    right_tags: int = 0


def score_trees(
    gold: Iterable[Tree], test: Iterable[Tree | None], parameters: Parameters = COLLINS
) -> dict[str, Any]:
    """`recall`, `precision` and `f1` as percentages, the number of `valid` sentences, and more."""
    return summarise([compare(*pair, parameters) for pair in zip(gold, test, strict=True)], parameters)


def compare(gold: Tree, test: Tree | None, parameters: Parameters) -> Counts:
    gold_leaves, test_leaves = list(gold.leaves()), list(test.leaves()) if test else []
    length = sum(leaf.tag not in parameters.deleted_for_length for leaf in gold_leaves)
    if test is None or not test_leaves:
        return Counts(length, SKIPPED)
    gold_words, gold_brackets = _constituents(gold, _tags(gold_leaves, test_leaves), parameters)
    test_words, test_brackets = _constituents(test, _tags(test_leaves, gold_leaves), parameters)
    if gold_words and not test_words:
        return Counts(length, SKIPPED)
    pairs = list(zip(gold_words, test_words, strict=False))
    if len(gold_words) != len(test_words) or not all(parameters.same_word(a.text, b.text) for a, b in pairs):
        return Counts(length, ERROR)
    return Counts(
        length,
        SCORED,
        _matches(gold_brackets, test_brackets, parameters),
        len(gold_brackets),
        len(test_brackets),
        sum(any(map(bracket.crosses, gold_brackets)) for bracket in test_brackets),
        len(pairs),
        sum(parameters.same_label(a.tag, b.tag) for a, b in pairs),
    )


def _tags(own: list[Word], other: list[Word]) -> Iterator[str]:
    """A tree's tags, which decide what is deleted. XX is replaced by the other tree's tag for that word."""
    written = [leaf.tag for leaf in other if leaf.tag != TRACE]
    lines_up = len(written) == sum(leaf.tag != TRACE for leaf in own)
    theirs = iter(written)
    for leaf in own:
        their_tag = next(theirs) if lines_up and leaf.tag != TRACE else leaf.tag
        yield their_tag if leaf.tag == NO_TAG else leaf.tag


def _constituents(
    tree: Tree, tags: Iterator[str], parameters: Parameters
) -> tuple[list[Word], list[Bracket]]:
    """The words and the brackets that are scored."""
    words: list[Word] = []
    brackets: list[Bracket] = []

    def visit(node: Tree | Word, is_root: bool) -> None:
        if isinstance(node, Word):
            if next(tags) not in parameters.deleted:
                words.append(node)
            return
        start, is_wrapper = len(words), is_root and node.label in WRAPPERS
        for child in node.children:
            visit(child, is_wrapper)
        label = "TOP" if is_wrapper else bare_label(node.label)
        is_deleted = any(parameters.same_label(label, other) for other in parameters.deleted)
        if start < len(words) and not is_deleted:
            brackets.append(Bracket(label, start, len(words)))

    for root in tree.children if tree.label == _SEVERAL else [tree]:
        visit(root, True)
    return words, brackets


def _matches(gold: list[Bracket], test: list[Bracket], parameters: Parameters) -> int:
    """How many test brackets match a gold one. Each is matched at most once."""
    unmatched = defaultdict(list)
    for label, start, stop in reversed(test):
        unmatched[start, stop].append(label)
    for label, start, stop in reversed(gold):  # outermost first
        for other in unmatched[start, stop]:
            if not parameters.labelled or parameters.same_label(label, other):
                unmatched[start, stop].remove(other)
                break
    return len(test) - sum(map(len, unmatched.values()))


def summarise(sentences: Sequence[Counts], parameters: Parameters) -> dict[str, Any]:
    short = [counts for counts in sentences if counts.length <= parameters.cutoff]
    return {**_totals(sentences), "short": {"max_words": parameters.cutoff, **_totals(short)}}


def _totals(sentences: Sequence[Counts]) -> dict[str, Any]:
    valid = [counts for counts in sentences if counts.status == SCORED]
    total = Counts(*map(sum, zip(Counts(0, SCORED), *valid, strict=True)))
    return {
        "recall": percent(total.matched, total.gold),
        "precision": percent(total.matched, total.test),
        "f1": percent(2 * total.matched, total.gold + total.test),
        "valid": len(valid),
        "sentences": len(sentences),
        "errors": sum(counts.status == ERROR for counts in sentences),
        "skipped": sum(counts.status == SKIPPED for counts in sentences),
        "complete_match": percent(sum(c.matched == c.gold == c.test for c in valid), len(valid)),
        "average_crossing": round(total.crossing / max(1, len(valid)), 2),
        "tagging_accuracy": percent(total.right_tags, total.words),
    }


def percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


def compare_files(
    gold: list[bytes], test: list[bytes], names: tuple[str, str], parameters: Parameters
) -> list[Counts]:
    """The counts of each sentence. `gold` and `test` are what `read_parses` returns."""
    counts = []
    for pair in _side_by_side(gold, test, names):
        gold_tree, test_tree = (Tree(_SEVERAL, pickle.loads(trees) if trees else ()) for trees in pair)
        counts.append(compare(gold_tree, test_tree, parameters))
    return counts


def _side_by_side(gold: list[bytes], test: list[bytes], names: tuple[str, str]) -> list[tuple[bytes, bytes]]:
    """A blank line of the test file is a failed parse, unless it only separates trees or ends the file."""
    sentences, parses = list(filter(None, gold)), list(filter(None, test))
    if not sentences:
        raise UserError(f"{names[0]} holds no trees: give the file of the correct ones first")
    if len(parses) == len(sentences):
        return list(zip(sentences, parses, strict=True))
    for lines in (gold, sentences):  # with the gold file's own blank lines, then without
        pairs = [(ours, theirs) for ours, theirs in zip(lines, test, strict=False) if ours]
        if len(pairs) == len(sentences) and sum(bool(theirs) for _, theirs in pairs) == len(parses):
            return pairs
    blanks = f" and {len(test) - len(parses)} blank lines" if len(test) > len(parses) else ""
    raise UserError(
        f"{names[0]} has {len(sentences)} trees, but {names[1]} has {len(parses)}{blanks}: "
        "give a tree for each sentence, in the same order"
    )
