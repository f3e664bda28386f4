"""Constrained decoding: beam search may only make moves that can still end in a tree of exactly the words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd import Array, to_host
from minitransformer.data.symbols import END, START
from minitransformer.decoding.beam import Step
from minitransformer.parsing.lexicon import Lexicon
from minitransformer.parsing.moves import Move, Stack

DEEPEST = 100  # half of what we can read back, so that joined parts fit too
STOP, BEGIN = 0, -1  # the search's end and start symbols


class Partial(NamedTuple):
    """All that matters of an unfinished tree."""

    words_left: int
    tokens_left: int
    stack: Stack = ()
    needs_word: bool = True  # the innermost phrase is still empty

    def after(self, move: Move) -> "Partial":
        stack = move.left_open(self.stack) + move.opens
        needs_word = bool(move.opens) and not move.takes_word
        return Partial(self.words_left - move.takes_word, self.tokens_left - 1, stack, needs_word)


@dataclass
class State:
    """One row for each live hypothesis."""

    model: Any
    trees: list[Partial]

    def __getitem__(self, rows: Array) -> "State":
        return State(self.model[rows], [self.trees[row] for row in rows])


class Constraint:
    """The search chooses among columns: STOP, then the vocabulary's moves. Words are never candidates."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.moves = [Move(), *lexicon.moves.values()]
        self._ids = np.array([END, *lexicon.moves])
        self._rules = self._short_rules if lexicon.notation == "short" else self._paper_rules
        labels = {label for move in self.moves for label in (move.closes, move.back_to, *move.opens)}
        self._numbers = {label: number for number, label in enumerate(sorted(labels))}
        self._label = np.array([self._numbers[move.closes or move.back_to] for move in self.moves])
        self._nearest = np.array([move.nearest for move in self.moves])
        self._opened = np.array([len(move.opens) for move in self.moves])
        self._takes_word = np.array([move.takes_word for move in self.moves])

    def around(self, step: Step) -> Step:
        """The same step, with a log-probability of -inf for each move that is not allowed."""

        def constrained(state: State, last: Array) -> tuple[Array, State]:
            trees, tokens = state.trees, np.full(len(last), START)
            if last[0] != BEGIN:
                trees = [tree.after(self.moves[column]) for tree, column in zip(trees, last, strict=True)]
                tokens = self._ids[last]
            log_probabilities, model = step(state.model, tokens)
            allowed = np.array([self._rules(tree) for tree in trees])
            return np.where(allowed, to_host(log_probabilities)[:, self._ids], -np.inf), State(model, trees)

        return constrained

    def _short_rules(self, tree: Partial) -> Array:
        if not tree.words_left:
            return np.arange(len(self.moves)) == STOP
        if not tree.stack:
            return (self._nearest == 0) & (self._opened > 0)
        open_phrases = np.bincount(
            [self._numbers[label] for label in tree.stack], minlength=len(self._numbers)
        )
        open_phrases[self._numbers[""]] = -1  # so a move that goes back to nothing is out
        can_go_back = self._nearest <= open_phrases.take(self._label)
        return can_go_back & (self._opened <= max(0, DEEPEST - len(tree.stack)))

    def _paper_rules(self, tree: Partial) -> Array:
        depth = len(tree.stack)
        allowed = np.zeros(len(self.moves), bool)
        allowed[STOP] = not depth and not tree.words_left
        if tree.words_left:
            if depth:
                allowed |= self._takes_word
            to_finish = tree.words_left + depth + 1  # tokens: the words, the closing brackets and the end
            if depth < DEEPEST and tree.tokens_left >= to_finish + 2:
                allowed |= self._opened > 0
        if depth and not tree.needs_word and (depth > 1 or not tree.words_left):  # the root closes last
            allowed |= self._label == self._numbers[tree.stack[-1]]
        return allowed
