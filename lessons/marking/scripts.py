"""A student's file as Python: what it defines, what it imports, and what is still to be written."""

import ast
import io
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from marking.explaining import printable
from marking.files import UNREADABLE, File
from marking.notebooks import Notebook, code_cells, parse
from marking.parts import source_text
from minitransformer import UserError

SUFFIXES = (".py", ".txt", ".ipynb")
FILE_BYTES = 1_000_000
NOTEBOOK_BYTES = 20_000_000  # with its pictures


@dataclass(eq=False)
class Script:
    file: File
    content: bytes = b""
    text: str = ""
    problem: str = ""  # why it cannot be read
    notes: list[str] = field(default_factory=list)
    faulty_cells: str = ""

    @cached_property
    def tree(self) -> ast.Module | None:
        return parse(self.text)

    @property
    def statements(self) -> list[ast.stmt]:
        return self.tree.body if self.tree else []

    @property
    def module(self) -> str:
        """The name by which it is imported, if it can be."""
        stem = self.file.name.removesuffix(".py")
        return stem if stem != self.file.name and stem.isidentifier() and len(stem) < 60 else ""

    @cached_property
    def imports(self) -> set[str]:
        """A string counts too, for `import_module("mine")` and `open("mine.py")`."""
        names = set()
        for node in (node for statement in self.statements for node in ast.walk(statement)):
            if isinstance(node, ast.ImportFrom) and node.module not in (None, "exercises"):
                names.add(str(node.module))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value.removesuffix(".py"))
        return {name.removeprefix("exercises.") for name in names if name}

    @property
    def is_blank(self) -> bool:
        """For a helper, of which we do not know what it should define."""
        if functions := [node for node in self.statements if isinstance(node, ast.FunctionDef)]:
            return all(map(_is_stub, functions))
        return bool(self.tree) and all(isinstance(node, ast.Import | ast.Expr) for node in self.statements)

    def defines(self, function: str) -> bool:
        """Even if it has a syntax error."""
        if f"def {function}" in self.text and self.tree:  # most files need not be parsed
            return any(isinstance(n, ast.FunctionDef) and n.name == function for n in _in_scope(self.tree))
        return bool(re.search(rf"^def {function}\b", self.text + self.faulty_cells, re.MULTILINE))

    def unwritten(self, functions: Sequence[str], own_modules: Container[str]) -> set[str]:
        """The functions that are absent or stubs. One that comes from the student's own module is written."""
        if not self.tree:
            return {name for name in functions if not self.defines(name)}
        left = set(functions)
        for node in _in_scope(self.tree):
            if isinstance(node, ast.FunctionDef) and node.name in functions:
                left = left | {node.name} if _is_stub(node) else left - {node.name}
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                left -= {node.id}
            elif isinstance(node, ast.ImportFrom) and str(node.module).rpartition(".")[2] in own_modules:
                names = {alias.asname or alias.name for alias in node.names}
                left = set() if "*" in names else left - names
        return left


def _is_stub(function: ast.FunctionDef) -> bool:
    """It raises NotImplementedError before it can return, or has only the likes of `pass` and `return 0`."""
    for node in _in_scope(function):
        if isinstance(node, ast.Raise) and "NotImplementedError" in ast.unparse(node):
            return True
        if isinstance(node, ast.Return):
            break
    return all(
        isinstance(node, ast.Pass)
        or (isinstance(node, ast.Expr | ast.Return) and isinstance(node.value, ast.Constant | None))
        for node in function.body
    )


def _in_scope(parent: ast.AST) -> Iterator[ast.AST]:
    """All that is in it, in order, but for the insides of functions and classes."""
    waiting = list(ast.iter_child_nodes(parent))[::-1]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            waiting += list(ast.iter_child_nodes(node))[::-1]


def read_scripts(file: File) -> list[Script]:
    """The file's script. For a notebook, also those that it writes."""
    try:
        if file.suffix == ".ipynb":
            cells = code_cells(file.read(NOTEBOOK_BYTES))
        else:
            cells = [source_text(content := file.read(FILE_BYTES), "it")]
            if "get_ipython().run_" not in cells[0] or not parse(cells[0]):  # or it is an exported notebook
                return [Script(file, content, cells[0])]
        notebook = Notebook(cells)
        content = notebook.script.encode(errors="replace")
        if len(content) > FILE_BYTES:
            raise UserError(f"its code is over the limit of {FILE_BYTES:,} bytes")
    except UNREADABLE as error:
        return [Script(file, problem=printable(f"{file} cannot be read: {str(error).rstrip('.')}."))]
    notes = [
        printable(f"Code cell {number} of {file} {reason}, and was left out.")
        for number, reason in notebook.left_out.items()
    ]
    scripts = [Script(file, content, content.decode(), "", notes, notebook.faulty)]
    for name, text in notebook.written.items():
        if name.endswith(".py"):
            opener = partial(io.BytesIO, text.encode(errors="replace"))
            scripts += read_scripts(file.inner(name, opener))
    return scripts
