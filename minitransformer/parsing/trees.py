"""Phrase-structure trees, as the Penn Treebank writes them: (S (NP (DT the) (NN dog)) (VP (VBD barked)))."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from minitransformer.data.text import clean
from minitransformer.system.errors import UserError

MAX_DEPTH = 200  # of nested phrases. Real trees stay below 50
NO_TAG = "XX"  # the parser finds phrases, not parts of speech
NO_LABEL = "X"  # the treebank's label for a phrase of no known kind
TRACE = "-NONE-"  # the tag of a word that is understood, but not written
WRAPPERS = ("", "TOP", "ROOT")  # labels of a root that only wraps the real tree


class Word(NamedTuple):
    tag: str
    text: str

    def __str__(self) -> str:
        return f"({self.tag} {self.text})"


class Tree(NamedTuple):
    label: str
    children: tuple["Tree | Word", ...]

    def __str__(self) -> str:
        return f"({' '.join([self.label, *map(str, self.children)])})"

    def leaves(self) -> Iterator[Word]:
        for child in self.children:
            if isinstance(child, Word):
                yield child
            else:
                yield from child.leaves()

    def words(self) -> list[str]:
        return [leaf.text for leaf in self.leaves()]


def split_words(sentence: str) -> list[str]:
    """The words between the spaces, with round brackets spelled as a tree must spell them."""
    return escape(clean(sentence)).split()


def split_punctuation(sentence: str) -> str:
    """Put spaces around punctuation and English clitics, roughly as the Penn Treebank does."""
    spaced = re.sub(r"""([()\[\]{};?!"“”%]|(?<!\d)[,:]|[,:](?!\d))""", r" \1 ", sentence)
    spaced = re.sub(r"""(?<=[^.])\.(?=[\s)\]"”'’]*$)""", " . ", spaced)  # only the last: e.g. keeps its stops
    return clean(re.sub(r"(?i)(?<=\w)(n['’]t|['’](?:s|re|ve|ll|d|m))\b", r" \1", spaced))


def escape(text: str) -> str:
    return text.replace("(", "-LRB-").replace(")", "-RRB-")


def unescape(text: str) -> str:
    return text.replace("-LRB-", "(").replace("-RRB-", ")")


def bare_label(label: str) -> str:
    """Without function tags and indices: NP-SBJ-1 and NP=2 are both NP."""
    return re.split("[-=]", label, maxsplit=1)[0]


def normalise(tree: Tree) -> Tree | None:
    """The tree that a parser learns, or None if it has no words.

    It removes traces and the phrases that they leave empty, function tags, and part-of-speech tags.
    A wrapper root is removed too, unless it holds anything but a single phrase: then it is renamed TOP.
    """

    def strip(node: Tree | Word) -> Tree | Word | None:
        if isinstance(node, Word):
            return None if node.tag == TRACE else Word(NO_TAG, node.text)
        children = tuple(filter(None, map(strip, node.children)))
        return Tree(bare_label(node.label) or NO_LABEL, children) if children else None

    nodes: tuple[Tree | Word, ...] = (tree,)
    while len(nodes) == 1 and isinstance(nodes[0], Tree) and nodes[0].label in WRAPPERS:
        nodes = nodes[0].children
    nodes = tuple(filter(None, map(strip, nodes)))
    if len(nodes) == 1 and isinstance(nodes[0], Tree):
        return nodes[0]
    return Tree("TOP", nodes) if nodes else None


def with_tags(tree: Tree, tags: Iterable[str]) -> Tree:
    """The same tree, with these tags for its words."""
    tags = iter(tags)
    children = (
        Word(next(tags), child.text) if isinstance(child, Word) else with_tags(child, tags)
        for child in tree.children
    )
    return Tree(tree.label, tuple(children))


def linearise(tree: Tree) -> list[str]:
    """Depth first, with both brackets labelled (Vinyals et al. 2015): (S (NP the dog )NP (VP ran )VP )S."""
    inside = ([child.text] if isinstance(child, Word) else linearise(child) for child in tree.children)
    return [f"({tree.label}", *(symbol for symbols in inside for symbol in symbols), f"){tree.label}"]


def restore(symbols: Sequence[str]) -> Tree:
    """The inverse of `linearise`."""
    labels: list[str] = []
    children: list[list[Tree | Word]] = [[]]  # of each open phrase, after a list for the root itself
    for symbol in symbols:
        if symbol.startswith("("):
            labels.append(symbol[1:])
            children.append([])
        elif not symbol.startswith(")"):
            children[-1].append(Word(NO_TAG, symbol))
        elif labels and labels[-1] == symbol[1:] and children[-1]:
            phrase = Tree(labels.pop(), tuple(children.pop()))
            children[-1].append(phrase)
        else:
            raise UserError(f"these symbols are no tree: {symbol} closes no phrase of that kind")
    if labels or len(children[0]) != 1 or isinstance(children[0][0], Word):
        raise UserError("these symbols are no tree: one pair of brackets must hold all the rest")
    return children[0][0]


def right_branching(sentence: str) -> Tree | None:
    """The baseline, since English mostly branches right: (S a (VP b (VP c d)) .). None for no words."""
    if not (texts := split_words(sentence)):
        return None
    words: list[Tree | Word] = [Word(NO_TAG, text) for text in texts]
    full_stop = [words.pop()] if len(words) > 1 and texts[-1] in (".", "?", "!") else []
    nested = min(len(words) - 2, MAX_DEPTH - 1)  # past the limit, the rest stays flat
    for start in range(nested, 0, -1):
        words[start:] = [Tree("VP", tuple(words[start:]))]  # on CRAFT, VP scores above NP, PP and S
    return Tree("S", (*words, *full_stop))
