"""The two ways to write a tree as a target sentence. Each token is a move that builds a part of the tree.

    the tree   (S (NP the dog) (VP barked) .)
    paper      (S  (NP  XX  XX  )NP  (VP  XX  )VP  XX  )S
    short      (S(NP(XX)  NP^1(XX)  S^1(VP(XX)  S^1(XX)

The short notation has one token for each word. S^1(VP(XX) says: go back to the nearest open S, closing
whatever is open inside it, then open a VP and put the word there. S^2 is the second nearest S. Target token t
belongs to source token t, so the model has no words to count.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minitransformer.parsing.trees import NO_TAG, Tree, linearise, restore

NOTATIONS = ("short", "paper")

Stack = tuple[str, ...]  # the labels of the open phrases, outermost first

_SHORT = re.compile(rf"(?:([^()]+)\^([1-9]\d*))?((?:\([^()]+)*)\({NO_TAG}\)")


class Move(NamedTuple):
    closes: str = ""  # the label of the innermost phrase, if the move closes it
    back_to: str = ""  # the label of an open phrase, if the move closes everything inside it
    nearest: int = 0  # which phrase with that label: the nearest (1), the second nearest (2), ...
    opens: Stack = ()
    takes_word: bool = False

    @classmethod
    def read(cls, token: str) -> "Move | None":
        """The move that a token spells. None for any other token, such as a word."""
        if short := _SHORT.fullmatch(token):
            return cls("", short[1] or "", int(short[2] or 0), tuple(short[3].split("(")[1:]), True)
        if re.fullmatch(r"[()][^()]+", token):
            return cls(opens=(token[1:],)) if token[0] == "(" else cls(closes=token[1:])
        return cls(takes_word=True) if token == NO_TAG else None

    def left_open(self, stack: Stack) -> Stack:
        """The phrases that this move does not close."""
        if self.back_to:
            places = [place for place, label in enumerate(stack) if label == self.back_to]
            return stack[: places[-self.nearest] + 1]
        return stack[:-1] if self.closes else stack


def to_tokens(tree: Tree, notation: str) -> list[str]:
    symbols = linearise(tree)
    if notation == "paper":
        return [symbol if symbol[0] in "()" else NO_TAG for symbol in symbols]
    tokens = []
    stack: list[str] = []
    closed: list[str] = []  # since the last word
    opened: list[str] = []
    for symbol in symbols:
        if symbol[0] == ")":
            closed.append(stack.pop())
        elif symbol[0] == "(":
            opened.append(symbol[1:])
        else:
            back = f"{stack[-1]}^{1 + closed.count(stack[-1])}" if stack else ""
            tokens.append(back + "".join(f"({label}" for label in (*opened, NO_TAG)) + ")")
            stack, closed, opened = stack + opened, [], []
    return tokens


def essential_tokens(labels: Sequence[str], notation: str) -> list[str]:
    """The tokens that every vocabulary must have, so that a search can finish any tree that it begins."""
    if notation == "paper":
        return [NO_TAG, *(bracket + label for label in labels for bracket in "()")]
    return [token for label in labels for token in (f"({label}({NO_TAG})", f"{label}^1({NO_TAG})")]


def build(moves: Iterable[Move], words: Iterable[str]) -> Tree:
    """The tree that these moves make of these words. What is still open at the end is closed."""
    symbols: list[str] = []
    stack: Stack = ()
    words = iter(words)
    for move in moves:
        kept = move.left_open(stack)
        symbols += [f"){label}" for label in reversed(stack[len(kept) :])]
        symbols += [f"({label}" for label in move.opens]
        if move.takes_word:
            symbols.append(next(words))
        stack = kept + move.opens
    return restore(symbols + [f"){label}" for label in reversed(stack)])
