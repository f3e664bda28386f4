// Run by Node, once. It compiles Python's library and the wheels, so that no visitor waits for that.
import { loadPyodide } from "pyodide";

const python = await loadPyodide();
python.mountNodeFS("/tools", process.cwd());
python.runPython(`
import compileall, shutil, zipfile
from pathlib import Path

shutil.unpack_archive("/tools/node_modules/pyodide/python_stdlib.zip", "/stdlib")
shutil.copytree("/tools/wheels", "/packages", ignore=shutil.ignore_patterns("tests", "f2py", "include", "*.pyi"))
for folder in Path("/stdlib"), Path("/packages"):
    compileall.compile_dir(folder, legacy=True, quiet=2)
    with zipfile.ZipFile(f"/tools{folder}.zip", "w") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.suffix != ".py":
                entry = zipfile.ZipInfo(str(path.relative_to(folder)))
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
`);
