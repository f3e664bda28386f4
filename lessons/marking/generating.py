"""Cases from Hypothesis, with what the solution and each known mistake make of them."""

import copy
import functools
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import HypothesisException

from marking import wire
from marking.differencing import Twin, find_twins
from marking.explaining import difference, differing
from marking.judging import Case, Clue, Exam, Question, size
from marking.parts import Draw, Gradients, Inputs, Part, Results, run_text
from marking.source import Exercise, blaming
from minitransformer import UserError
from minitransformer.system.console import tell

CLUE_CASES = 3
TRIED_ON_THE_SOLUTION = 5
SHRINKING_TRIES = 200
CATCHING_TRIES = 2000  # for a case that shows a known mistake


class Fails(Exception):
    """Tells Hypothesis to look for a smaller case."""


@contextmanager
def no_litter() -> Iterator[None]:
    """Hypothesis keeps a cache in the working folder. Give it one that goes."""
    with tempfile.TemporaryDirectory(prefix="hypothesis-", ignore_cleanup_errors=True) as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def make_exam(exercise: Exercise, seed: int | str) -> Exam:
    """The same for every submission, and whichever other exercises are set."""
    with blaming(exercise.path, "loading it, or one of its mistakes"):
        solution = run_text(exercise.solved, exercise.path)
        mistakes = [(hint, run_text(text, exercise.path)) for hint, text in exercise.mistakes]
    makers = []
    for part in exercise.parts:
        with blaming(exercise.path, f"the checks of {part.name!r}"), np.errstate(all="ignore"):
            maker = Maker(part, getattr(solution, part.function), f"{seed} {exercise.name} {part.name}")
            if problem := maker.fault_in_solution():
                raise UserError(f"{exercise.path}: the solution fails {part.name!r}. {problem}")
        makers.append(maker)
    with blaming(exercise.path, "its checks"), np.errstate(all="ignore"):
        for hint, wrong in mistakes:
            if not _catch(wrong, makers):
                tell(f"warning: no input shows this mistake in {exercise.path}, so vary them more: {hint}")
        questions = [maker.question(mistakes) for maker in makers]
    return Exam(exercise.name, exercise.checks, questions)


def _catch(wrong: Any, makers: list["Maker"]) -> bool:
    """Add a case that shows this mistake, if there is none yet. So no seed lets a known mistake through."""
    for round_ in range(max(len(maker.cases) for maker in makers)):
        if any(maker.shows(wrong, maker.cases[~round_ % len(maker.cases)]) for maker in makers):
            return True
    for maker in makers * CATCHING_TRIES:
        if maker.shows(wrong, case := maker.another_case()):
            maker.cases.append(case)
            return True
    return False


class Maker:
    def __init__(self, part: Part, solution: Any, seed: str) -> None:
        self.part, self.solution, self.seed = part, solution, seed
        self.bytes_used, self._random = 0, random.Random(seed)
        distinct: dict[str, None] = {}
        self._explore(lambda inputs: distinct.setdefault(wire.encode(inputs)), Draw.BYTES, [Phase.generate])
        self.cases = sorted((self._case(wire.decode(text)) for text in distinct), key=size)

    def another_case(self) -> Case:
        inputs = self.part.draw(Draw(self._random.randbytes(Draw.BYTES), self.seed), self.solution)
        return self._case(wire.decode(wire.encode(inputs)))

    def shows(self, wrong: Any, case: Case) -> bool:
        try:
            found = self.part.results(getattr(wrong, self.part.function), copy.deepcopy(case.inputs))
        except Exception:
            return True
        return bool(differing(self.part, found, case.expected))

    def question(self, mistakes: list[tuple[str, Any]]) -> Question:
        part, cases = self.part, sorted(self.cases, key=size)
        twins: dict[str, list[Twin]] = {}
        if isinstance(part, Gradients):
            inputs = [case.inputs for case in cases]
            twins = {name: find_twins(part, self.solution, inputs, name) for name in part.of}
        clues = functools.cache(functools.partial(_clues, part, mistakes, cases))
        return Question(part, cases, twins, clues, self.shrink)

    def fault_in_solution(self) -> str:
        """Its backward function may disagree with finite differences, or it may be random."""
        for inputs, expected in self.cases[-TRIED_ON_THE_SOLUTION:]:
            found = self.part.results(self.solution, copy.deepcopy(inputs))
            for name in differing(self.part, found, expected):
                return difference(self.part, name, found.get(name), expected[name])
        return ""

    def shrink(self, fails: Callable[[Case], bool]) -> None:
        """Let Hypothesis find a case that fails, and simplify it."""
        verdicts: dict[str, bool] = {}

        def test(inputs: Inputs) -> None:
            text = wire.encode(inputs)
            if text not in verdicts and len(verdicts) < SHRINKING_TRIES:
                verdicts[text] = False
                with suppress(Exception):  # the answer's process may die. We still have a case to show
                    verdicts[text] = fails(self._case(wire.decode(text)))
            if verdicts.get(text):
                raise Fails

        with suppress(Fails, HypothesisException), np.errstate(all="ignore"):
            self._explore(test, self.bytes_used, [Phase.generate, Phase.shrink])

    def _case(self, inputs: Inputs) -> Case:
        return Case(inputs, self.part.expected(self.solution, copy.deepcopy(inputs)))

    def _explore(self, visit: Callable[[Inputs], None], length: int, phases: list[Phase]) -> None:
        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=self.part.cases,
            phases=phases,
            database=None,
            deadline=None,
            derandomize=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(st.binary(min_size=length, max_size=length))
        def explore(drawn: bytes) -> None:
            inputs = self.part.draw(draw := Draw(drawn, self.seed), self.solution)
            if Phase.shrink not in phases:
                self.bytes_used = max(
                    self.bytes_used, draw.bytes_used
                )  # the rest would only slow the shrinking
            visit(inputs)

        explore()


def _clues(part: Part, mistakes: list[tuple[str, Any]], cases: list[Case]) -> list[Clue]:
    with np.errstate(all="ignore"):
        clues = [_clue(hint, part, getattr(wrong, part.function), cases) for hint, wrong in mistakes]
    return [clue for clue in clues if clue.results]


def _clue(hint: str, part: Part, mistaken: Any, cases: list[Case]) -> Clue:
    """The largest cases show it best: on small ones, different mistakes give the same numbers."""
    telling: list[tuple[int, Results]] = []
    for number, (inputs, expected) in reversed(list(enumerate(cases))):
        try:
            found = part.results(mistaken, copy.deepcopy(inputs))
        except Exception:
            telling.clear()  # an answer with this mistake is not asked anything larger
            continue
        if len(telling) < CLUE_CASES and differing(part, found, expected):
            telling.append((number, found))
    return Clue(hint, telling)
