"""What IPython would run of a notebook.

IPython's transformer turns each of its commands into a call on `get_ipython()`. No shell is there when an
answer is marked, so each call gives way to the Python that it would have run, if any.
"""

import ast
import json
import re
import warnings
from importlib.util import find_spec
from pathlib import PureWindowsPath

from minitransformer import UserError

COMMAND = re.compile(r"(.*?)get_ipython\(\)\.(\w+)\((['\"].*['\"])\)")
RUNS_ITS_CODE = ("capture", "prun", "time")  # %%timeit does too, but forgets what the code defines
WRITES_A_FILE = ("file", "writefile")


def code_cells(content: bytes) -> list[str]:
    try:
        return [
            "".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UserError("it is not a notebook in valid JSON") from None


class Notebook:
    def __init__(self, cells: list[str]) -> None:
        self.script = "display = print  # IPython has it built in\n\n"
        self.written: dict[str, str] = {}  # by %%writefile
        self.left_out: dict[int, str] = {}  # the reason, for each such cell
        self.faulty = ""  # the cells that have a syntax error
        for self._number, cell in enumerate(cells, 1):
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.script += self._python(cell) + "\n\n"
            except (SyntaxError, ValueError, RuntimeError, MemoryError):
                self.left_out[self._number] = "has a syntax error" + (
                    "" if find_spec("IPython") else " or a command that needs `pip install ipython`"
                )
                self.faulty += cell + "\n"

    def _python(self, cell: str) -> str:
        if find_spec("IPython"):  # without it, a student's check.py still reads the cells of plain Python
            from IPython.core.inputtransformer2 import TransformerManager

            cell = self._without_commands(TransformerManager().transform_cell(cell).split("\n"))
        compile(cell, "cell", "exec", dont_inherit=True)  # parsing alone misses some errors
        return cell

    def _without_commands(self, lines: list[str]) -> str:
        for place, line in enumerate(lines):
            if not (command := COMMAND.fullmatch(line)):
                continue
            before, method, arguments = command[1], command[2], ast.literal_eval(f"[{command[3]}]")
            match method, arguments:
                case "run_cell_magic", [name, options, body]:
                    lines[place] = self._cell_magic(name, options, body)
                case "run_line_magic", [name, options] if name.startswith("%"):  # %% below a cell's top
                    body = "\n".join(lines[place + 1 :])
                    return "\n".join([*lines[:place], self._cell_magic(name[1:], options, body)])
                case "run_line_magic", [name, code] if name in RUNS_ITS_CODE and parse(code):
                    lines[place] = before + code
                case "run_line_magic", ["run", options] if script := re.search(r"(\w+)\.py\b", options):
                    lines[place] = f"{before}from {script[1]} import *"
                case _:  # such as !pwd or %matplotlib
                    lines[place] = before + "None"
        return "\n".join(lines)

    def _cell_magic(self, name: str, options: str, body: str) -> str:
        if name in RUNS_ITS_CODE:
            return self._python(body)
        if name in WRITES_A_FILE:
            path, appends = re.subn(r"(?<!\S)(-a|--append)(?!\S)", "", options)
            file = PureWindowsPath(path.strip(" '\"")).name
            self.written[file] = (self.written.get(file, "") if appends else "") + body
        else:
            self.left_out[self._number] = f"is under %%{name}"
        return ""


def parse(text: str) -> ast.Module | None:
    """None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
