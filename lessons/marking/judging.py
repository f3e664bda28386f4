"""Mark one file of answers against cases whose right results are known."""

import sys
import textwrap
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from marking import wire
from marking.differencing import JUMP, Twin, jump
from marking.explaining import difference, differing, general_hint, listing, printable
from marking.in_place import InPlace
from marking.parts import Gradients, Inputs, Part, Results
from marking.process import Limits, Process, Stopped
from marking.submissions import Submission

_one_search = threading.Lock()  # not every version of Hypothesis can run in two threads


class Case(NamedTuple):
    inputs: Inputs
    expected: Results


class Clue(NamedTuple):
    """What a known mistake gives, on a few cases that show it."""

    hint: str
    results: list[tuple[int, Results]]


@dataclass
class Question:
    part: Part
    cases: list[Case]  # smallest first
    twins: dict[str, list[Twin]]  # for each input that has a gradient
    clues: Callable[[], list[Clue]]  # worked out only if an answer fails
    shrink: Callable[[Callable[[Case], bool]], None] | None = None  # tries ever smaller cases that fail


@dataclass
class Exam:
    """All that it takes to mark one exercise."""

    name: str
    checks: Path
    questions: list[Question]

    @property
    def functions(self) -> list[str]:
        return [question.part.function for question in self.questions]


@dataclass
class PartMark:
    name: str
    points: int
    max_points: int
    status: str  # passed, failed, blank or flagged
    message: str = ""
    hint: str = ""


@dataclass
class ExerciseMark:
    name: str
    points: int
    max_points: int
    notes: list[str]
    parts: list[PartMark]


@dataclass
class Attempt:
    """How a part went, until the smallest failing case is found."""

    question: Question
    status: str = "passed"
    case: Case | None = None
    reply: Mapping[str, Any] = field(default_factory=dict)
    hint: str = ""
    may_shrink: bool = False


class Answers:
    """The student's file, loaded. After a crash or an endless loop, the next part gets a new process."""

    def __init__(self, exam: Exam, submission: Submission, limits: Limits) -> None:
        name = f"{exam.name}.py"
        kind: Any = InPlace if sys.platform == "emscripten" else Process
        self._start = partial(kind, exam.checks, name, submission.files_for(name), limits)
        self._process: Process | None = None
        self._only_definitions = False
        self.problem = submission.problems.get(name, "")  # why none of it can be marked
        self.notes: list[str] = []

    def ready(self) -> Process | None:
        """A process with its clocks just started, or None if the file cannot be loaded."""
        if self._process:
            with suppress(Stopped):
                self._process.restart_clocks()
                return self._process
        while not self.problem:
            self.close()
            self._process = self._start()
            try:
                reply = self._process.ask("load", self._only_definitions)
                self._process.restart_clocks()
            except Stopped as stop:
                if self._only_definitions:
                    self.problem = f"The file did not finish loading. {stop}"
                self.notes = [] if self.problem else [f"Code outside the functions was passed over. {stop}"]
                self._only_definitions = True
                continue
            self.problem = reply.get("error", "")
            self.notes += [note for note in reply.get("notes", ()) if note not in self.notes]
            if not self.problem:
                return self._process
        self.close()
        return None

    def pause(self) -> None:
        if self._process:
            self._process.stop_waiting()

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None


def mark_exercise(exam: Exam, submission: Submission, limits: Limits) -> ExerciseMark:
    answers = Answers(exam, submission, limits)
    try:
        attempts = [_attempt(question, answers) for question in exam.questions]
        for attempt in attempts:  # only now, so that the search cannot change a mark
            if attempt.may_shrink and attempt.question.shrink:
                answers.pause()
                with _one_search:
                    _shrink(attempt, answers)
    finally:
        answers.close()
    parts = [_mark(attempt) for attempt in attempts]
    notes = [printable(note) for note in [*answers.notes, answers.problem] if note]
    points, most = sum(part.points for part in parts), sum(part.max_points for part in parts)
    return ExerciseMark(exam.name, points, most, notes, parts)


def _attempt(question: Question, answers: Answers) -> Attempt:
    if not (process := answers.ready()):
        return Attempt(question, "failed")
    part, attempt, results = question.part, Attempt(question), []
    for number, case in enumerate(question.cases):
        try:
            reply = process.ask("run", part.name, case.inputs)
        except Stopped as stop:
            return attempt if attempt.case else Attempt(question, "failed", case, {"error": str(stop)})
        if reply.get("blank") and number == 0:
            return Attempt(question, "blank")
        if reply.get("borrowed"):
            return Attempt(question, "flagged", reply=reply)
        if not attempt.case and _fails(part, case, reply):
            attempt = Attempt(question, "failed", case, reply, may_shrink=number > 0)
        if "results" not in reply:
            break
        results.append(reply["results"])  # even after a failure: they tell which mistake it is

    if attempt.case:
        attempt.hint = _hint(question, results)
        return attempt
    for name in question.twins:
        try:
            if _is_estimated(question, name, process, results):
                error = f"d{name} is close, but comes from finite differences. Derive its formula instead."
                return Attempt(question, "failed", reply={"error": error})
        except Stopped as stop:
            return Attempt(question, "failed", reply={"error": str(stop)})
    return attempt


def _is_estimated(question: Question, name: str, process: Process, results: list[Results]) -> bool:
    signs, twins = 0, question.twins[name]
    process.restart_clocks()  # our watching must not use up the answer's time
    for twin in twins:
        reply = process.ask(
            "run", question.part.name, twin.inputs(question.cases[twin.case].inputs, name), name
        )
        gradient, other = results[twin.case][f"d{name}"], reply.get("results", {}).get(f"d{name}")
        jumps = other is not None and other.shape == gradient.shape and jump(gradient, other) > JUMP
        signs += bool(jumps or reply.get("nudged"))
    return signs > max(1, len(twins) / 2)


def _hint(question: Question, results: list[Results]) -> str:
    """From all the results: in the smallest case, many mistakes look alike."""
    part = question.part
    for hint, known in question.clues():
        if all(number < len(results) and not differing(part, results[number], its) for number, its in known):
            return hint
    for found, (_, expected) in reversed(list(zip(results, question.cases, strict=False))):
        for name in differing(part, found, expected):
            return general_hint(name, found.get(name), expected[name])
    return ""


def _fails(part: Part, case: Case, reply: Mapping[str, Any]) -> bool:
    return "results" not in reply or bool(differing(part, reply["results"], case.expected))


def _shrink(attempt: Attempt, answers: Answers) -> None:
    part, process = attempt.question.part, answers.ready()

    def fails(case: Case) -> bool:
        assert process and attempt.case
        reply = process.ask("run", part.name, case.inputs)
        if (failed := _fails(part, case, reply)) and size(case) < size(attempt.case):
            attempt.case, attempt.reply = case, reply
        return failed

    if process and attempt.question.shrink:
        attempt.question.shrink(fails)


def size(case: Case) -> int:
    """About how many numbers there are to read."""
    return wire.encode(case).count(",")


def _mark(attempt: Attempt) -> PartMark:
    part, case, reply = attempt.question.part, attempt.case, attempt.reply
    lines = []
    if attempt.status == "flagged":
        lines.append(f"It calls the library's {reply['borrowed']}. This part is yours to write.")
    elif case:
        found = reply.get("results", {})
        names = differing(part, found, case.expected)
        if "results" in reply:
            lines.append(difference(part, names[0], found.get(names[0]), case.expected[names[0]]))
        else:
            lines.append(reply.get("error", "It raised NotImplementedError."))
        lines.append(listing("Smallest failing input", case.inputs))
        title = "Expected, by finite differences" if isinstance(part, Gradients) else "Expected"
        lines.append(listing(title, {name: case.expected[name] for name in names}))
        if came := {name: found[name] for name in names if name in found}:
            lines.append(listing("Got", came))
        if printed := reply.get("printed", "").rstrip():
            lines.append("It printed:\n" + textwrap.indent(printable(printed), "    | ", lambda line: True))
    elif "error" in reply:
        lines.append(reply["error"])
    points = part.points if attempt.status == "passed" else 0
    return PartMark(part.name, points, part.points, attempt.status, printable("\n".join(lines)), attempt.hint)
