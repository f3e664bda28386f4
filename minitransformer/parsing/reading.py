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
_CHECK_BRACKETS = "check that its brackets are balanced"
_UNTAGGED = "has no brackets of its own: give each word a tag, as in (NP (DT the) (NN dog))"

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

    If no tree spans lines, a blank line is a sentence whose parse failed, and gives b"".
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


class _Phrase(NamedTuple):
    """A phrase whose closing bracket has not been read yet."""

    atoms: list[str]  # the label, and then the word if the label turns out to be a tag
    children: list[Tree | Word]


def _entries(lines: Iterable[str], name: str) -> Iterator[Entry | None]:
    """An entry for each line that ends outside all brackets, and None for each that ends inside."""
    finished: list[Tree | Word] = []
    stack = [_Phrase([], finished)]  # the open phrases, after one that collects the finished trees
    for number, line in enumerate(lines, 1):
        where = f"{name}, line {number}"
        if len(stack) == 1:
            if line.startswith(_COPYRIGHT):
                continue
            start, size = where, 0
        size += len(line) + 1
        if size > MAX_LINE_BYTES + 1:
            raise UserError(f"{start}: this tree is over {MAX_LINE_BYTES:,} characters: {_CHECK_BRACKETS}")
        line = unicodedata.normalize("NFC", line.replace("\ufeff", ""))
        line = _BARE_BRACKET.sub(lambda match: f"({match[1]} {escape(match[2])})", line)
        for tag, word, token in _TOKEN.findall(line):
            _push(stack, Word(tag, "_".join(word.split())) if word else token, where)
            if len(stack) > MAX_DEPTH + 1:
                raise UserError(f"{start}: this tree is nested more than {MAX_DEPTH} deep: {_CHECK_BRACKETS}")
        if len(stack) > 1:
            yield None
        else:
            yield tuple(finished)
            finished.clear()
    if len(stack) > 1:
        raise UserError(f"{start}: the brackets are unbalanced: add the ) that this tree lacks")


def _push(stack: list[_Phrase], token: str | Tree | Word, where: str) -> None:
    """Add a bracket, a label, a word or a whole subtree to the open phrases."""
    atoms, children = stack[-1]
    if not isinstance(token, str):
        if len(atoms) == 2:
            raise UserError(f"{where}: the word {atoms[1][:30]!r} {_UNTAGGED}")
        children.append(token)
    elif token == "(":
        stack.append(_Phrase([], []))
    elif token == ")":
        if len(stack) == 1:
            raise UserError(f"{where}: the brackets are unbalanced: remove the ) that closes nothing")
        stack.pop()
        _push(stack, Word(*atoms) if len(atoms) == 2 else Tree("".join(atoms), tuple(children)), where)
    elif len(stack) == 1:
        raise UserError(f"{where}: {token[:30]!r} is outside all brackets: give trees such as (NP (NN dog))")
    elif children or len(atoms) == 2:
        raise UserError(f"{where}: the word {token[:30]!r} {_UNTAGGED}")
    else:
        atoms.append(token)
