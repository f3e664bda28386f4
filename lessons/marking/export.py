"""`course.py export`: write the students' pack, or the solved one."""

import ast
import textwrap
from collections.abc import Sequence
from pathlib import Path

from marking import pack
from marking.generating import make_exam, no_litter
from marking.parts import Part
from marking.reward import REPLACEMENTS
from marking.source import SHIPPED, Exercise, read_exercises, refuse_inside
from marking.tracks import GPT, TRANSLATOR, counted
from minitransformer import UserError
from minitransformer.system.console import tell

HERE = Path(__file__).parent
INSTRUCTORS_ONLY = {
    "downloads", "export", "generating", "grade", "gradebooks", "similarity", "similarity_page", "source",
    "students",
}  # fmt: skip
FOR_BOTH_TRACKS = {"assembling", "experiment", "milestones", "toolbox"}
FOR_ONE_TRACK = {
    GPT: {"gpt_data", "gpt_project", "gpt_toolbox", "village"},
    TRANSLATOR: {"project", "translator_toolbox"},
}
PRACTICE_SEED = "practice"  # no --seed is this, so the cases that students can read are not the marked ones
SCRIPT = '''"""{about}"""

import sys

try:
    from marking.{module} import main
except ImportError as error:
    sys.exit(f"error: {{error}}: activate the environment that has minitransformer (see README.md)")

sys.exit(main())
'''
RULES = """\
Replace each `raise NotImplementedError`, then run `python check.py {number}`. Unless a statement says
otherwise, arrays hold float64 and every size is at least 1. Do not change an array that you are given. Use
NumPy and the standard library: a part that calls the library's ops earns nothing, except as listed above.
README.md has the rest."""
REWARD = """
## Your reward

`python train.py` trains the toy translator of lesson 09, with each of your ops that passes in place of the
library's. It uses {names}, if they are in `exercises`.
"""


def export(
    folder: Path, solutions: bool = False, lessons: str | None = None, source: Path | None = None
) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} already exists, and may hold someone's work: choose a new or an empty folder"
        )
    refuse_inside(folder, [source or SHIPPED])
    exercises = read_exercises(source, lessons)
    contents = without_checks(exercises, solutions)
    for exercise in exercises:
        contents |= checks_of(exercise)

    for name, content in contents.items():  # only now, so that a faulty exercise leaves no half of a pack
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(content)
    points = counted([(exercise.name, _points(exercise.parts)) for exercise in exercises])
    kind = "the solved pack" if solutions else "the students' pack"
    tell(f"wrote {kind} to {folder}: {', '.join(e.name[:4] for e in exercises)}, for {points} points")


def without_checks(exercises: Sequence[Exercise], solutions: bool = False) -> dict[str, bytes]:
    """A pack's files, by their paths in it, but for those that take time to make."""
    rewarded = sorted({one.exercise for one in REPLACEMENTS})
    has_reward = any(exercise.name in rewarded for exercise in exercises)
    tracks = FOR_ONE_TRACK.keys() & {exercise.name for exercise in exercises}
    files = {
        "README.md": (HERE / "pack_readme.md")
        .read_text(encoding="utf-8")
        .format(
            number=int(exercises[0].name[2:4]),
            rows="\n".join(map(_row, exercises)),
            reward=REWARD.format(names=", ".join(name[:4] for name in rewarded)) if has_reward else "",
        ),
        "check.py": SCRIPT.format(module="pack", about="Check your answers: python check.py [LESSON ...]"),
    }
    if has_reward:
        files["train.py"] = SCRIPT.format(module="reward", about="Train a translator with your own ops.")
    if TRANSLATOR in tracks:
        files["project.py"] = SCRIPT.format(module="project", about="Train your own Transformer.")
    if GPT in tracks:
        files["gpt.py"] = SCRIPT.format(module="gpt_project", about="Train your own GPT, and chat with it.")
    if tracks:
        files["PROJECT.md"] = (SHIPPED.parents[1] / "docs" / "project.md").read_text(encoding="utf-8")
    for exercise in exercises:
        text = exercise.solved if solutions else exercise.blank
        files[f"exercises/{exercise.name}.py"] = _with_terms(text, exercise)

    contents = {name: text.encode() for name, text in files.items()}
    left_out = INSTRUCTORS_ONLY.union(*(FOR_ONE_TRACK[name] for name in FOR_ONE_TRACK.keys() - tracks))
    left_out |= set() if tracks else FOR_BOTH_TRACKS
    for path in sorted(HERE.glob("*.py")):
        if path.stem not in left_out:
            contents[f"marking/{path.name}"] = path.read_bytes()
    return contents


def checks_of(exercise: Exercise) -> dict[str, bytes]:
    with no_litter():
        return pack.recording(make_exam(exercise, PRACTICE_SEED))


def _points(parts: Sequence[Part]) -> int:
    return sum(part.points for part in parts)


def _row(exercise: Exercise) -> str:
    return f"| `exercises/{exercise.name}.py` | {_points(exercise.parts)} | {exercise.minutes} min |"


def _with_terms(text: str, exercise: Exercise) -> str:
    """Put the points, the time and the rules under the file's docstring. They come from the checks."""
    width = max(len(part.name) for part in exercise.parts)
    terms = [f"{_points(exercise.parts)} points, in about {exercise.minutes} minutes:", ""]
    for part in exercise.parts:
        allowed = ", ".join(file.removeprefix("minitransformer/") for file in part.allowed)
        terms.append(f"  {part.points:2}  {part.name:{width}}  {allowed and 'may use ' + allowed}".rstrip())
    terms += ["", *textwrap.wrap(RULES.format(number=int(exercise.name[2:4])), 108)]
    tree, lines = ast.parse(text), text.split("\n")
    end = (tree.body[0].end_lineno or 0) if ast.get_docstring(tree) else 0
    return "\n".join([*lines[:end], *[""][:end], *(f"# {line}".rstrip() for line in terms), *lines[end:]])
