"""The lab's pages, with Python, NumPy and the library for them to download. Nothing comes from elsewhere."""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from lab.experiments import EXPERIMENTS, FILES

from publishing import LESSONS, ROOT, CourseError, archive, tell
from publishing.pack import students_pack

PAGE = LESSONS / "lab" / "page"
PINNED = ("package.json", "package-lock.json", "requirements.txt", "precompile.js")
WHEELS = "--platform=pyemscripten_2026_0_wasm32 --python-version=3.14 --ignore-requires-python --no-deps"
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
        (folder / (name := f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.{ending}")).write_bytes(
            content
        )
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


def installed_tools() -> Path:
    """Outside the clone, and only once. pip and npm refuse any download whose checksum is not ours."""
    from minitransformer.data.download import cache_folder

    pins = hashlib.sha256(b"".join((PAGE / name).read_bytes() for name in PINNED)).hexdigest()[:16]
    if (tools := cache_folder("lab").absolute() / pins).is_dir():
        return tools
    tell("fetching Python for the browser, and compiling its libraries")
    tools.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tools.parent) as scratch:
        (new := Path(scratch, "new")).mkdir()
        for name in PINNED:
            shutil.copy(PAGE / name, new)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=1", "--no-compile"]
        _run(
            new,
            *pip,
            *WHEELS.split(),
            "--require-hashes",
            "--requirement=requirements.txt",
            "--target=wheels",
        )
        _run(new, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
        _run(new, "node", "precompile.js")
        wasm = (new / "node_modules" / "pyodide" / "pyodide.asm.wasm").read_bytes()
        (new / "wasm.gzip").write_bytes(gzip.compress(wasm, mtime=0))
        if not tools.exists():  # another build may have been quicker
            new.rename(tools)
    return tools


def bundled(tools: Path) -> dict[str, bytes]:
    """Each page's script and style, and the worker, with the packages that they import."""
    info = json.loads(_text(tools / "node_modules" / "pyodide" / "pyodide-lock.json"))["info"]
    with tempfile.TemporaryDirectory(dir=tools) as scratch:  # here, so that imports find node_modules
        source, out = shutil.copytree(PAGE, Path(scratch, "page")), Path(scratch, "out")
        esbuild = ["npm", "exec", "--no", "--prefix", str(tools), "--", "esbuild"]
        esbuild += ["--bundle", "--minify", f"--outdir={out}"]
        _run(source, *esbuild, "lab.js", "exercises.js")
        for_node = ["--external:node:*", "--external:ws"]
        _run(
            source, *esbuild, "worker.js", "--format=esm", *for_node, f"--define:LOCK_INFO={json.dumps(info)}"
        )
        return {path.name: path.read_bytes() for path in out.iterdir()}


def _run(folder: Path, program: str, *arguments: str) -> None:
    if not (found := shutil.which(program)):
        raise CourseError(f"`{program}` was not found: install Node.js 20 or later")
    done = subprocess.run([found, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CourseError(f"`{' '.join([program, *arguments[:3]])}` failed:\n{done.stderr.strip()[-1000:]}")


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


def licences(tools: Path) -> str:
    notices = [*tools.glob("node_modules/**/LICENSE*"), *tools.glob("wheels/*.dist-info/licenses/**/*")]
    texts = [
        f"{path.relative_to(tools).as_posix()}\n\n{_text(path)}" for path in sorted(notices) if path.is_file()
    ]
    pyodide = "Pyodide is under the Mozilla Public License 2.0, and its source is at https://pyodide.org.\n"
    pyodide += "It holds CPython, under the Python Software Foundation's licence.\n"
    return f"\n{'-' * 80}\n".join([pyodide, *texts])


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")
