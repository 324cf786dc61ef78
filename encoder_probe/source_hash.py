"""Knows the user's code by its source, apart from comments, docstrings, layout and the names that it gives."""

import ast
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from encoder_probe.hashing import sha256

_INSTALLED = {Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")}
_LIBRARIES = {__package__, "torch", "torchvision", "timm", "transformers", "diffusers", "open_clip"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _parsed(thing: Any) -> list[ast.stmt]:
    """Give the statements of a module, a class or a function. There are none where Python has no source for it."""
    try:
        indented = textwrap.indent(inspect.getsource(thing), " ")
        block = ast.parse(f"if 1:\n{indented}").body[0]  # a block, since a method's source is indented
    except (OSError, TypeError, SyntaxError):
        return []
    assert isinstance(block, ast.If)
    return block.body


def _names_in(nodes: Iterable[ast.AST]) -> list[str]:
    """List the variables and attributes that they name, each once."""
    names = []
    for node in nodes:
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                names.append(part.id)
            elif isinstance(part, ast.Attribute):
                names.append(part.attr)
    return list(dict.fromkeys(names))


def _assigns(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.Assign):
        return name in _names_in(statement.targets)
    return isinstance(statement, ast.AnnAssign) and name in _names_in([statement.target])


def _imported_module(statement: ast.ImportFrom, importer: ModuleType) -> ModuleType | None:
    package = ""
    if statement.level:
        package = (importer.__package__ or "").rsplit(".", statement.level - 1)[0]
    parts = [part for part in (package, statement.module) if part]
    return sys.modules.get(".".join(parts))


class _Plain(ast.NodeTransformer):
    """Drops docstrings and annotations, and numbers the names that the code itself gives."""

    def __init__(self, statements: Iterable[ast.stmt]) -> None:
        defined: list[str] = []
        for statement in statements:
            if isinstance(statement, _DEFINITIONS):
                defined.append(statement.name)
            for node in ast.walk(statement):
                if isinstance(node, ast.arg):
                    defined.append(node.arg)
                elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    defined.append(node.id)
        self.numbers = {name: f"_{place}" for place, name in enumerate(dict.fromkeys(defined))}

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        return ast.Name(self.numbers.get(node.id, node.id))

    def visit_arg(self, node: ast.arg) -> Any:
        return ast.arg(self.numbers[node.arg])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def text(self, statement: ast.stmt) -> str:
        if isinstance(statement, _DEFINITIONS):
            statement.name = self.numbers[statement.name]
        return ast.unparse(self.visit(statement))


class _Reach:
    """Gathers a definition with all that it names, in the user's own files."""

    def __init__(self, package: str) -> None:
        self.statements: list[ast.stmt] = []
        self._package = package
        self._seen: set[object] = set()

    def _is_users(self, module: ModuleType | None) -> bool:
        if module is None:
            return False
        package = module.__name__.partition(".")[0]
        if package in _LIBRARIES:
            return False
        if package in ("__main__", self._package):
            return True
        file = getattr(module, "__file__", None)
        if not file:
            return False
        path = Path(str(file)).resolve()
        return not any(path.is_relative_to(folder) for folder in _INSTALLED)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def follow(self, thing: Any) -> None:
        thing = thing.func if isinstance(thing, partial) else getattr(thing, "__func__", thing)
        if inspect.isfunction(thing):
            thing = inspect.unwrap(thing)
        if not (inspect.isfunction(thing) or inspect.isclass(thing)):
            return
        module = sys.modules.get(thing.__module__)
        if not (module and self._is_users(module) and self._is_new(thing)):
            return
        statements = _parsed(thing)
        self._add(statements, module)
        if inspect.isclass(thing):
            parts: list[Any] = list(thing.__bases__)
            if not statements:  # in a notebook, only its methods have a source
                parts += vars(thing).values()
            for part in parts:
                self.follow(part)

    def _add(self, statements: list[ast.stmt], module: ModuleType) -> None:
        self.statements += statements
        names = _names_in(statements)
        for name in names:
            self._follow_name(module, name, names)

    def _follow_name(self, module: ModuleType, name: str, names: list[str]) -> None:
        if name not in vars(module):
            return
        value = vars(module)[name]
        if isinstance(value, ModuleType):
            if self._is_users(value) and self._is_new((value, *names)):
                for attribute in names:
                    self._follow_name(value, attribute, names)
        elif inspect.isfunction(value) or inspect.isclass(value):
            self.follow(value)
        elif self._is_new((module, name)):
            self._add(list(self._assignments(module, name, names)), module)
            self.follow(value)

    def _assignments(self, module: ModuleType, name: str, names: list[str]) -> Iterator[ast.stmt]:
        """Yield the statements that give a constant its value, and follow one that is imported."""
        for statement in _parsed(module):
            if _assigns(statement, name):
                yield statement
            elif isinstance(statement, ast.ImportFrom):
                origin = _imported_module(statement, module)
                for alias in statement.names:
                    if name == (alias.asname or alias.name) and origin and self._is_users(origin):
                        self._follow_name(origin, alias.name, names)


def package_of(name: str) -> str:
    """Give the top package of a module, or of `python:MODULE:NAME`."""
    return name.removeprefix("python:").replace(":", ".").partition(".")[0]


def source_hash(things: Iterable[Any], package: str = "") -> str:
    """Hash these functions and classes, and those of the user's that they name. Give "" where none has a source.

    Installed libraries are left out, apart from `package`.
    """
    reach = _Reach(package)
    for thing in things:
        reach.follow(thing)
    if not reach.statements:
        return ""
    plain = _Plain(reach.statements)
    text = "\n".join(plain.text(statement) for statement in reach.statements)
    return sha256(text)[:16]
