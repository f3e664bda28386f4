"""Other people's code that the lab needs: fetched at pinned versions, and bundled with the pages' scripts."""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from publishing import LESSONS, CourseError, tell

PAGE = LESSONS / "lab" / "page"
PINNED = ("package.json", "package-lock.json", "requirements.txt", "precompile.js")
WHEELS = "--platform=pyemscripten_2026_0_wasm32 --python-version=3.14 --ignore-requires-python --no-deps"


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
    info = json.loads((tools / "node_modules" / "pyodide" / "pyodide-lock.json").read_bytes())["info"]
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


def licences(tools: Path) -> str:
    notices = [*tools.glob("node_modules/**/LICENSE*"), *tools.glob("wheels/*.dist-info/licenses/**/*")]
    texts = [
        f"{path.relative_to(tools).as_posix()}\n\n{path.read_text(encoding='utf-8')}"
        for path in sorted(notices)
        if path.is_file()
    ]
    pyodide = "Pyodide is under the Mozilla Public License 2.0, and its source is at https://pyodide.org.\n"
    pyodide += "It holds CPython, under the Python Software Foundation's licence.\n"
    return f"\n{'-' * 80}\n".join([pyodide, *texts])
