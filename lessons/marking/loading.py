"""Run a student's file a statement at a time, so that a failed trial at its foot does not cost the rest."""

import __future__

import ast
import sys
import types
from importlib.util import decode_source
from pathlib import Path
from typing import Any

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


def load_answers(
    file: Path, content: bytes, only_definitions: bool = False
) -> tuple[Any, list[tuple[int, BaseException]]]:
    """The module, and the line and error of each statement that failed. A syntax error is raised."""
    text = decode_source(content)
    statements, flags = [], 0
    for statement in ast.parse(text, file).body:  # one by one, a notebook's late `from __future__` is legal
        code = compile(ast.Module([statement], []), file, "exec", flags, dont_inherit=True)
        flags |= code.co_flags & __future__.annotations.compiler_flag
        if isinstance(statement, DEFINITIONS) or not only_definitions:
            statements.append((statement.lineno, code))

    package = sys.modules.setdefault("exercises", types.ModuleType("exercises"))
    package.__path__ = [str(file.parent)]
    sys.path.append(str(file.parent))  # last, so that a student's numpy.py hides nothing
    module = sys.modules[f"exercises.{file.stem}"] = types.ModuleType(f"exercises.{file.stem}")
    module.__file__, module.__package__ = str(file), "exercises"

    errors = []
    for line, code in statements:
        try:
            exec(code, vars(module))
        except BaseException as error:
            errors.append((line, error))
    return module, errors
