"""A hash of a function's code, and of all that it uses: inner ops, helpers and constants.

It goes by the syntax tree, so comments, docstrings, annotations and layout do not count.
"""

import ast
import functools
import hashlib
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autograd.ops import Op

_NOT_CODE = ("annotation", "returns", "decorator_list")  # a decorator's work shows in the function it made
_code_of = operator.attrgetter("__code__")


def hash_of(method: Any) -> str:
    """Of a method's own code, and the names of the ops that it calls. An edit inside those shows in them."""
    function = getattr(method, "__func__", method)
    if not isinstance(function, FunctionType):
        return ""
    called = map(getattr(function.__globals__.get("ops"), "__dict__", {}).get, function.__code__.co_names)
    return _hash_of(function.__code__, *called)


@functools.cache
def _hash_of(code: CodeType, *called: Any) -> str:
    names = [f"{op.__module__}.{op.name}" for op in called if isinstance(op, Op)]
    return hashlib.sha256(" ".join([syntax_of(code)[0], *names]).encode()).hexdigest()[:8]


class Fingerprint:
    def __init__(self, root: Callable[..., Any]) -> None:
        self.ops: list[Op] = []  # the root, and those inside it
        self._functions: list[FunctionType] = []
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []  # one in each of those
        self.hash = hashlib.sha256(self._describe(root).encode()).hexdigest()[:8]
        self._seen = self._look()

    def is_current(self) -> bool:
        """A notebook can put other code in place at any time. This is quick enough for every call."""
        return all(map(operator.is_, self._look(), self._seen))

    def uses(self, thing: object) -> bool:
        return any(value is thing for value in self._seen)

    def _look(self) -> list[object]:
        return [*map(dict.get, self._namespaces, self._names), *map(_code_of, self._functions)]

    def _describe(self, thing: Any) -> str:
        if isinstance(thing, Op):
            self.ops += [thing] * (thing not in self.ops)
            return self._follow(vars(thing), "plain")
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, int | float | str | tuple | None):
            return repr(thing)
        if not isinstance(thing, FunctionType) or thing in self._functions:
            return getattr(thing, "__name__", type(thing).__name__)
        self._functions.append(thing)
        text, names = syntax_of(thing.__code__)
        used = [self._follow(thing.__globals__, name) for name in names if name in thing.__globals__]
        return " ".join([text, *used])

    def _follow(self, namespace: dict[str, Any], name: str) -> str:
        self._namespaces.append(namespace)
        self._names.append(name)
        return self._describe(namespace[name])


@functools.cache
def syntax_of(code: CodeType) -> tuple[str, list[str]]:
    """The code in a form that every version of Python agrees on, and the names in it."""
    try:
        parts = list(_parts(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except (OSError, SyntaxError):  # typed at a prompt, so none of ours
        return "", []
    text = " ".join(type(part).__name__ if isinstance(part, ast.AST) else ascii(part) for part in parts)
    return text, sorted({part.id for part in parts if isinstance(part, ast.Name)})


def _parts(node: Any) -> Iterator[Any]:
    if isinstance(node, list):
        yield from (part for item in node for part in _parts(item))
    elif not isinstance(node, ast.AST):
        yield node
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        yield node
        for field, value in ast.iter_fields(node):
            if field not in _NOT_CODE and value not in (None, []):
                yield from (field, *_parts(value), "end")
