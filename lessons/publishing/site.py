"""The site: lay out the README, the manual, the lessons that were run and what they link to. Call Sphinx."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from publishing import LESSONS, ROOT, CourseError, archive, lesson_page, manual, notebooks, pack, tell

SETTINGS = Path(__file__).with_name("sphinx_settings")
SYLLABUS = LESSONS / "README.md"
LINK = re.compile(r"(?<=\]\()[^\s()#:]+(?=[)#])")  # the path in [text](path) or [text](path#part)
WHOLE_LINK = re.compile(rf"\[([^][]*)\]\(({LINK.pattern})[^()]*\)")
WITHHELD = (LESSONS / "exams", LESSONS / "exercises", ROOT / "tests" / "coursework")  # these hold answers
PICTURES = (".png", ".svg", ".jpg", ".gif")
LANGUAGES = {".py": "python", ".cu": "cuda", ".cuh": "cuda", ".toml": "toml"}
LAB = {"The lab": "lab/index.md", "Exercises in the browser": "lab/exercises.md"}
NO_LAB = """# {title}

```{{note}}
This site was built without the lab. [About the lab](/source/docs/lab.md) says what it needs.
```
"""


def generate(runs: Mapping[Path, Path], address: str, scratch: Path) -> Path:
    """The finished site, inside `scratch`. `runs` gives each lesson's notebook with its output."""
    pages = Pages(scratch / "pages", runs, address)
    pages.save(f"as-is/{archive.NAME}", archive.pack(runs))
    pages.save(f"as-is/{pack.NAME}", pack.zipped(runs))
    for title, name in LAB.items():  # these hold the lab's place in the sidebar
        pages.save(name, NO_LAB.format(title=title))
    pages.save("index.md", _home(pages))
    pages.save("course.md", _syllabus(pages))

    shutil.move(pages.folder / "as-is", scratch / "html")  # Sphinx writes its pages beside these
    folders = ["-c", SETTINGS, "-d", scratch / "doctrees", pages.folder, scratch / "html"]
    command = [sys.executable, "-m", "sphinx", "--quiet", "--no-color", *map(str, folders)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CourseError(f"Sphinx failed:\n{done.stderr.strip()}")
    if done.stderr.strip():
        tell(done.stderr.strip())
    return scratch / "html"


def _home(pages: "Pages") -> str:
    """The README, with the lab itself in place of the commands that build it. Its tables make the sidebar."""
    text = re.sub(r"(?s)## Open the lab\n.*?\n(?=## )", "", manual.README.read_text(encoding="utf-8"))
    text = pages.relink(text.replace("(#open-the-lab)", "(/lab/index.md)"), ROOT)
    text += _sidebar(f"{title} <{name}>" for title, name in LAB.items())
    for reader, group in manual.groups().items():
        text += _sidebar((f"{title} <{pages.add(path)}>" for title, path in group.items()), reader)
    return text


def _syllabus(pages: "Pages") -> str:
    text = SYLLABUS.read_text(encoding="utf-8")
    for name in (archive.NAME, pack.NAME):
        text = text.replace(f"`{name}`", lesson_page.zip_link(name))
    text = text.replace("[in a browser](../docs/lab.md)", "[in a browser](/lab/exercises.md)")
    return pages.relink(text, LESSONS) + _sidebar(map(pages.add, pages.runs))


def _sidebar(entries: Iterable[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, *entries, "```", ""])


def is_withheld(path: Path) -> bool:
    """The site never shows such a file, and a link to it becomes plain text."""
    return any(map(path.is_relative_to, WITHHELD))


class Pages:
    """Sphinx's input. A linked file gets a page too, so that links work with no clone and no network."""

    def __init__(self, folder: Path, runs: Mapping[Path, Path], address: str) -> None:
        self.folder, self.runs, self.address = folder, runs, address
        self.names = {manual.README: "index.md", SYLLABUS: "course.md"}

    def save(self, name: str, content: str | bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def relink(self, markdown: str, base: Path) -> str:
        def to_page(link: re.Match[str]) -> str:
            path = (base / link[0]).resolve()
            is_public = path.is_file() and path.is_relative_to(ROOT) and not is_withheld(path)
            return f"/{self.add(path)}" if is_public else link[0]

        def unless_withheld(link: re.Match[str]) -> str:
            return link[1] if is_withheld((base / link[2]).resolve()) else link[0]

        return LINK.sub(to_page, WHOLE_LINK.sub(unless_withheld, markdown))

    def add(self, path: Path) -> str:
        """The name of the page that shows a file of the clone."""
        if path in self.names:
            return self.names[path]
        relative = path.relative_to(ROOT).as_posix()
        # Each is named before it is made, since pages link to each other.
        if path in self.runs:
            name = self.names[path] = f"{path.stem}.ipynb"
            self.save(name, self._lesson(path))
        elif path.suffix in PICTURES:
            name = self.names[path] = f"source/{relative}"
            self.save(name, path.read_bytes())
        else:
            name = self.names[path] = f"source/{relative.removesuffix('.md')}.md"
            text = path.read_text(encoding="utf-8")
            if path.suffix == ".md":
                page = self.relink(text, path.parent)
            else:
                language = LANGUAGES.get(path.suffix, "text")
                page = f"# `{relative}`\n\n~~~~~~{language}\n{text}\n~~~~~~\n"
            self.save(name, f"---\norphan: true\n---\n{page}")
        return name

    def _lesson(self, lesson: Path) -> bytes:
        import nbformat

        notebook = nbformat.read(self.runs[lesson], as_version=4)
        prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
        lesson_page.add_to_prose(prose, lesson, self.address)
        for cell in prose:
            cell.source = self.relink(cell.source, LESSONS)
        for name, content in lesson_page.take_pictures(notebook.cells, lesson).items():
            self.save(f"as-is/{name}", content)
        return notebooks.to_bytes(notebook)
