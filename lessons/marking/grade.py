"""`course.py grade`: mark submissions, several at a time."""

import glob
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from marking import reports
from marking.confining import libraries
from marking.explaining import printable
from marking.generating import make_exam, no_litter
from marking.judging import Exam, mark_exercise
from marking.process import CPU_SECONDS, Limits, NotConfined, Process
from marking.reports import Row
from marking.source import SHIPPED, read_exercises, refuse_inside
from marking.submissions import name_of, read_submission
from minitransformer import UserError
from minitransformer.system.console import tell
from minitransformer.system.machine import core_count
from minitransformer.system.outputs import check_output, output_file

NOT_CONFINED = 3  # the exit status, so that a script can tell this refusal from any other


def grade(
    submissions: Sequence[Path],
    source: Path | None = None,
    lessons: str | None = None,
    seed: int = 0,
    seconds: float = CPU_SECONDS,
    jobs: int | None = None,
    as_json: bool = False,
    csv: Path | None = None,
    gradescope: Path | None = None,
    feedback: Path | None = None,
    unconfined: bool = False,
) -> None:
    submissions = [path for given in submissions for path in _expanded(given)]
    for path in submissions:
        if not path.exists():
            raise UserError(f"there is no {path}: name each submission's folder or zip file")
    if gradescope and len(submissions) > 1:
        raise UserError(f"--gradescope is for one submission, and there are {len(submissions)}: use --csv")
    if not 0 < seconds <= 3600 or (jobs is not None and jobs < 1):
        raise UserError("--seconds must be above 0 and at most 3600, and --jobs at least 1")
    exercises = read_exercises(source, lessons)
    inputs = [source or SHIPPED, *submissions]
    if not unconfined:
        private = [SHIPPED, *inputs, csv, gradescope, feedback, Path(tempfile.gettempdir())]
        _require_confinement(exercises[0].checks, [path for path in private if path])
    names = _numbered([re.sub(r'[\\/:*?"<>|]', "_", name)[-80:] for name in _names(submissions)])
    letters = [feedback / f"{name}.txt" for name in names] if feedback else []
    _check_outputs([*filter(None, [csv, gradescope]), *letters], inputs)

    with no_litter():
        tell(f"making the cases, from seed {seed}")
        exams = [make_exam(exercise, seed) for exercise in exercises]
        rows = mark_all(submissions, exams, seed, Limits(seconds, not unconfined), jobs)

    if csv:
        _write(csv, reports.table(rows))
    if gradescope:
        _write(gradescope, reports.gradescope(rows[0]))
    for path, row in zip(letters, rows, strict=False):
        _write(path, f"{reports.submission_text(row)}\n".encode())
    if as_json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
    else:
        print("\n\n".join(map(reports.submission_text, rows)))


def _require_confinement(checks: Path, private: Sequence[Path]) -> None:
    for library in libraries():
        for path in private:
            if path.resolve().is_relative_to(library):
                raise UserError(f"{path} is in {library}, which every submission may read: move it out")
    try:
        Process(checks, "nothing.py", {}, Limits()).close()
    except NotConfined as error:
        tell(
            f"error: {error}. Mark on Linux 5.13 or newer, with Landlock and libseccomp. Or mark with "
            "--unconfined in a container that has no network and holds nothing else, as docs/instructors.md "
            "shows under Confinement"
        )
        raise SystemExit(NOT_CONFINED) from None


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Better to fail now than after the marking."""
    places = [output.resolve() for output in outputs]
    for output, place in zip(outputs, places, strict=True):
        if output.suffix.lower() in (".py", ".zip"):
            raise UserError(f"{output} looks like a submission: name a file to write, such as marks.csv")
        if places.count(place) > 1:
            raise UserError(f"{output} is named for two outputs: give each a file of its own")
        refuse_inside(output, inputs)
    for output in outputs:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
        check_output(output, inputs)


def _write(path: Path, content: bytes) -> None:
    with output_file(path, keep_older=True) as temporary:  # marks and feedback are often edited by hand
        temporary.write_bytes(content)


def _expanded(path: Path) -> list[Path]:
    """On Windows, the shell leaves the * of handed-in/* to us."""
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path)))) or [path]


def mark_all(
    paths: Sequence[Path], exams: Sequence[Exam], seed: int, limits: Limits, jobs: int | None = None
) -> list[Row]:
    """Threads are enough: they mostly wait for the processes that run the answers."""
    wanted = {f"{exam.name}.py": exam.functions for exam in exams}
    submissions = [read_submission(path, wanted) for path in paths]
    if absent := [exam.name for exam in exams if not any(f"{exam.name}.py" in s.files for s in submissions)]:
        tell(f"warning: no submission has {', '.join(absent)}. --lessons marks only those that you set")
    rows: list[Row] = []
    pool = ThreadPoolExecutor(jobs or core_count())
    try:
        pending = [[pool.submit(mark_exercise, exam, one, limits) for exam in exams] for one in submissions]
        for path, name, submission, futures in zip(paths, _names(paths), submissions, pending, strict=True):
            marks = [future.result() for future in futures]
            points, most = sum(mark.points for mark in marks), sum(mark.max_points for mark in marks)
            flagged = any(part.status == "flagged" for mark in marks for part in mark.parts)
            rows.append(Row(name, printable(str(path)), seed, points, most, flagged, submission.notes, marks))
            tell(f"[{len(rows)}/{len(paths)}] {name}: {points} of {most}" + (", flagged" if flagged else ""))
    finally:
        pool.shutdown(cancel_futures=True)
    return rows


def _names(paths: Sequence[Path]) -> list[str]:
    """Two with one name are told apart by the folders that they are in, or failing that by a number."""
    plain = [name_of(path) for path in paths]
    return _numbered(
        [
            f"{name_of(Path(os.path.abspath(path)).parent)}/{name}" if plain.count(name) > 1 else name
            for path, name in zip(paths, plain, strict=True)
        ]
    )


def _numbered(names: Sequence[str]) -> list[str]:
    taken: Counter[str] = Counter()
    distinct = []
    for name in names:
        free = name
        while taken[free.casefold()]:
            taken[name.casefold()] += 1
            free = f"{name} ({taken[name.casefold()]})"
        taken[free.casefold()] += 1
        distinct.append(free)
    return distinct
