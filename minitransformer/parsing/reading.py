"""Trees from a user's file: one a line, or spread over lines as in the Penn Treebank's .mrg files."""

import pickle
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from minitransformer.data.text import MAX_LINE_BYTES, Encoding, held, read_lines
from minitransformer.parsing.trees import MAX_DEPTH, Tree, Word, escape
from minitransformer.system.errors import UserError
from minitransformer.system.outputs import PathLike

# Some treebanks do not escape a word that is a bracket, as in (-LRB- () and (-RRB- )).
# But (TOP ()) is how some parsers say that they failed.
_BARE_BRACKET = re.compile(r"\((?!TOP\s|ROOT\s)([^\s()]+)\s+([()])\)")
# A whole (TAG word), a bracket, or a label. CRAFT has words with a no-break or a thin space inside.
_TOKEN = re.compile(r"\(\s*([^\s()]+)\s+([^\s()][^ \t()]*)\s*\)|([()]|[^\s()]+)")
_COPYRIGHT = "*x*"  # begins the notice at the top of some .mrg files


Entry = tuple[Tree | Word, ...]  # the trees that end on one line. EVALB allows several


def read_trees(path: PathLike, encoding: Encoding = None) -> Iterator[Tree]:
    """Every tree of a file, as it is written there."""
    return trees_in_lines(read_lines(path, encoding), str(path))


def trees_in_lines(lines: Iterable[str], name: str) -> Iterator[Tree]:
    for entry in _entries(lines, name):
        for tree in entry or ():
            yield tree if isinstance(tree, Tree) else Tree("", (tree,))


def read_tree(text: str) -> Tree:
    """The one tree in a string."""
    found = [tree for entry in _entries(text.splitlines(), "the text") for tree in entry or ()]
    if len(found) != 1 or not isinstance(found[0], Tree):
        raise UserError("the text must hold exactly one tree, such as (NP (DT the) (NN dog))")
    return found[0]


def read_parses(lines: Iterable[str], name: str) -> list[bytes]:
    """Each sentence's trees, pickled, since as objects they take several times the memory.

    A blank line is a sentence, whose parse has failed, only if no tree spans lines. It has no bytes.
    """
    spans_lines = False

    def whole() -> Iterator[tuple[int, bytes]]:
        nonlocal spans_lines
        for entry in _entries(lines, name):
            spans_lines |= entry is None
            if entry is not None:
                yield sum(len(str(tree)) for tree in entry), pickle.dumps(entry)

    entries = held(whole(), name, lambda entry: entry[0])
    if not spans_lines:
        return [trees if size else b"" for size, trees in entries]
    return [pickle.dumps((tree,)) for _, trees in entries for tree in pickle.loads(trees)]


def _entries(lines: Iterable[str], name: str) -> Iterator[Entry | None]:
    """An entry for each line that ends outside all brackets, and None for each that ends inside."""
    builder = _Builder(name)
    for number, line in enumerate(lines, 1):
        if not builder.open and line.startswith(_COPYRIGHT):
            continue
        builder.read(line, number)
        yield None if builder.open else builder.take()
    if builder.open:
        raise builder.unclosed()


class _Phrase(NamedTuple):
    """One whose closing bracket has not come yet."""

    atoms: list[str]  # the label, and the word if it turns out to be a tag
    children: list[Tree | Word]


class _Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.open: list[_Phrase] = []
        self.done: list[Tree | Word] = []
        self.first_line = self.line = self.size = 0

    def read(self, line: str, number: int) -> None:
        self.line = number
        if not self.open:
            self.first_line, self.size = number, 0
        self.size += len(line) + 1
        if self.size > MAX_LINE_BYTES + 1:
            problem = f"this tree is over the limit of {MAX_LINE_BYTES:,} characters"
            raise self._error(self.first_line, problem, "check that its brackets are balanced")
        line = unicodedata.normalize("NFC", line.replace("\ufeff", ""))
        line = _BARE_BRACKET.sub(lambda match: f"({match[1]} {escape(match[2])})", line)
        for tag, word, token in _TOKEN.findall(line):
            if word:
                self._keep(Word(tag, "_".join(word.split())))
            elif token == "(":
                self._begin()
            elif token == ")":
                self._end()
            else:
                self._add(token)

    def take(self) -> Entry:
        entry, self.done = tuple(self.done), []
        return entry

    def unclosed(self) -> UserError:
        return self._error(self.first_line, "the brackets are unbalanced", "add the ) that this tree lacks")

    def _begin(self) -> None:
        if len(self.open) == MAX_DEPTH:
            problem = f"this tree is nested more than {MAX_DEPTH} deep, which is the limit"
            raise self._error(self.first_line, problem, "check that its brackets are balanced")
        self.open.append(_Phrase([], []))

    def _add(self, atom: str) -> None:
        if not self.open:
            problem = f"{atom[:30]!r} is outside all brackets"
            raise self._error(self.line, problem, "give trees such as (NP (DT the) (NN dog))")
        if self.open[-1].children or len(self.open[-1].atoms) == 2:
            raise self._untagged(atom)
        self.open[-1].atoms.append(atom)

    def _end(self) -> None:
        if not self.open:
            raise self._error(self.line, "the brackets are unbalanced", "remove the ) that closes nothing")
        atoms, children = self.open.pop()
        self._keep(Word(*atoms) if len(atoms) == 2 else Tree("".join(atoms), tuple(children)))

    def _keep(self, node: Tree | Word) -> None:
        if self.open and len(self.open[-1].atoms) == 2:
            raise self._untagged(self.open[-1].atoms[1])
        (self.open[-1].children if self.open else self.done).append(node)

    def _untagged(self, word: str) -> UserError:
        problem = f"the word {word[:30]!r} has no brackets of its own"
        return self._error(self.line, problem, "give each word a tag, as in (NP (DT the) (NN dog))")

    def _error(self, line: int, problem: str, cure: str) -> UserError:
        return UserError(f"{self.name}, line {line}: {problem}: {cure}")
