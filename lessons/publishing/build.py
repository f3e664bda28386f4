"""The steps of `course.py build`, in order."""

import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from publishing import LESSONS, ROOT, CourseError, lab, notebooks, site, tell
from publishing.address import choose_address
from publishing.output import Output

NOTEBOOK_TOOLS = ["jupytext"]
SITE_TOOLS = ["furo", "ipykernel", "myst_nb", "nbclient", "sphinx", "sphinx-mathjax-offline"]


def build(folder: Path, only: Sequence[str], notebooks_only: bool, repository: str | None) -> None:
    lessons = sorted(LESSONS.glob("[0-9][0-9]_*.py"))
    chosen = select(lessons, only)
    address = choose_address(repository)
    require(NOTEBOOK_TOOLS if notebooks_only else NOTEBOOK_TOOLS + SITE_TOOLS)
    output = Output(folder)
    if not notebooks_only:
        output.claim("site")

    if address:
        tell(f"a notebook that finds no clone will fetch {address}")
    else:
        tell("no public address is known (see --repository), so on Colab a notebook will ask for a zip")
    output.write({f"notebooks/{path.stem}.ipynb": notebooks.for_student(path, address) for path in chosen})
    print(f"notebooks: {folder / 'notebooks'}", flush=True)
    if notebooks_only:
        return

    for lesson in chosen:
        tell(f"running {lesson.name}")
        start = time.monotonic()
        output.write({f".runs/{lesson.stem}.ipynb": notebooks.run(lesson)})
        tell(f"  took {time.monotonic() - start:.0f} s")

    runs = {lesson: folder / ".runs" / f"{lesson.stem}.ipynb" for lesson in lessons}
    current = {
        lesson: run for lesson, run in runs.items() if lesson in chosen or notebooks.is_run_of(lesson, run)
    }
    with tempfile.TemporaryDirectory() as scratch:
        html = site.generate(current, address, Path(scratch))
        lab.add_to(html)
        output.mirror("site", html)
    print(f"site, with {len(current)} of {len(lessons)} lessons: {folder / 'site' / 'index.html'}")


def select(lessons: list[Path], only: Sequence[str]) -> list[Path]:
    """Lesson 01 may be called 1, 01, 01_attention or lessons/01_attention.py."""
    names = {name: lesson for lesson in lessons for name in (lesson.name[:2], lesson.stem, lesson.name)}
    chosen = set()
    for word in only:
        if (lesson := names.get(Path(word).name.zfill(2))) is None:
            numbers = " ".join(lesson.name[:2] for lesson in lessons)
            raise CourseError(f"there is no lesson {word!r}: choose from {numbers} (DIR goes before --only)")
        chosen.add(lesson)
    return sorted(chosen) or lessons


def require(modules: Sequence[str]) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise CourseError(f'this needs {", ".join(missing)}: in {ROOT}, run pip install -e ".[course]"')
