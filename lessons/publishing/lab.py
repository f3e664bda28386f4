"""The lab's pages, with Python, NumPy and the library for them to download. Nothing comes from elsewhere."""

import hashlib
import json
from pathlib import Path
from typing import Any

from lab.experiments import EXPERIMENTS, FILES

from publishing import LESSONS, ROOT, CourseError, archive, tell
from publishing.lab_tools import PAGE, bundled, installed_tools, licences
from publishing.pack import students_pack

PAGES = {"index": ("lab", "The lab"), "exercises": ("exercises", "Exercises")}  # a script, and a title


def add_to(site: Path) -> None:
    """Without Node.js or the network, the rest of the site is still worth having."""
    try:
        scripts = bundled(tools := installed_tools())
    except CourseError as error:
        return tell(f"the site will have no lab, which needs Node.js, and the network once. {error}")
    (folder := site / "lab").mkdir(parents=True, exist_ok=True)

    def save(name: str, content: bytes) -> str:
        """Under a name that changes with the content, so that a browser can keep it for good."""
        stem, _, ending = name.partition(".")
        name = f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.{ending}"
        (folder / name).write_bytes(content)
        return name

    downloads = {
        "worker.js": scripts["worker.js"],
        "wasm.gzip": (tools / "wasm.gzip").read_bytes(),  # a server might unpack a .gz on its way
        "stdlib.zip": (tools / "stdlib.zip").read_bytes(),
        "packages.zip": (tools / "packages.zip").read_bytes(),
        "project.zip": archive.to_zip("project", sources() | students_pack()),
    }
    data = page_data(site) | {
        "downloads": {
            Path(name).stem: {"address": save(name, content), "size": len(content)}
            for name, content in downloads.items()
        }
    }
    data_script = save("data.js", f"const LAB = {json.dumps(data)};\n".encode())
    for page, (name, title) in PAGES.items():
        html = _text(PAGE / "frame.html").format(
            title=title,
            main=_text(PAGE / f"{name}.html"),
            data=data_script,
            style=save(f"{name}.css", scripts[f"{name}.css"]),
            script=save(f"{name}.js", scripts[f"{name}.js"]),
        )
        (folder / f"{page}.html").write_text(html, encoding="utf-8")
    (folder / "attention.html").write_text(blank_attention_page(), encoding="utf-8")
    (folder / "licences.txt").write_text(licences(tools), encoding="utf-8")


def sources() -> dict[str, bytes]:
    """The library and the lab's modules. In the worker's folder, they lie inside a students' pack."""
    used = {path for path in archive.library() if path.suffix == ".py" and not path.is_relative_to(LESSONS)}
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in used}
    for name in ("__init__", "gradients", "run", "settings", "tasks", "worker"):
        files[f"lab/{name}.py"] = (LESSONS / "lab" / f"{name}.py").read_bytes()
    return files


def editors_files() -> dict[str, str]:
    return {name: _text((LESSONS if name.startswith("lab/") else ROOT) / name) for name in FILES}


def page_data(site: Path) -> dict[str, Any]:
    """What the pages show before Python has started."""
    from lab.tasks import TASKS
    from marking.reward import REPLACEMENTS

    from minitransformer import DecoderOnly
    from minitransformer.plots.page import describe
    from minitransformer.plots.style import COLOURS
    from minitransformer.plots.views import KINDS, LANGUAGE_MODEL_KINDS

    files, tasks, experiments, exercises = editors_files(), {}, {}, []
    for name, task in TASKS.items():
        kinds = LANGUAGE_MODEL_KINDS if task.model is DecoderOnly else KINDS
        described = {kind: describe(about) for kind, about in kinds.items()}
        tasks[name] = {"title": task.title, "space": task.space, "kinds": described}
    for name, one in EXPERIMENTS.items():
        try:
            baseline, edited = one.baseline(files), one.edited(files)
        except ValueError as error:  # whoever changed the library still gets a lab
            tell(f"WARNING: {error}, so it is left out")
            continue
        experiments[name] = one._asdict() | {
            "baseline": dict(baseline.items() - files.items()),
            "edited": {one.file: edited[one.file]},
        }
    for file, blank in students_pack().items():
        if file.startswith("exercises/"):
            name = Path(file).stem
            lesson = next(site.glob(f"{name[2:4]}_*.html"), None)
            exercise = {"name": name, "file": file, "blank": blank.decode()}
            exercises.append(
                exercise
                | {
                    "title": f"{int(name[2:4])}. {name[5:].replace('_', ' ')}",
                    "lesson": lesson and f"../{lesson.name}",
                    "ops": [one.function for one in REPLACEMENTS if one.exercise == name],
                }
            )
    rules = students_pack()["README.md"].decode().split("## Rules")[1].split("##")[0]
    return {
        "files": {name: {"text": text, "opensAt": FILES[name]} for name, text in files.items()},
        "colours": COLOURS,
        "tasks": tasks,
        "experiments": experiments,
        "exercises": exercises,
        "rules": rules.replace("\n  ", " "),  # the page wraps them
    }


def blank_attention_page() -> str:
    """The lab gives it weights as the model learns."""
    import numpy as np

    from minitransformer.plots.page import document
    from minitransformer.plots.views import KINDS, View

    view = View("cross", KINDS["cross"], np.ones((1, 1, 1, 1)), [""], [""], [0], [0], [], [])
    return document("", "", [view], view, as_matrix=True)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
