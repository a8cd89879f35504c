"""Which packages a program imports before it runs any other code.

Other code might set `os.environ`, `sys.path` or `mpi4py.rc`, and so change what a later import does. The
scan reads source and runs none. It follows imports into other modules, and stops at the first doubt.
"""

from __future__ import annotations

import _ast as ast
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Sequence

    Import = tuple[str, tuple[str, ...]]  # a module, and the names taken from it

# Importing these leaves no thread, connection or random state that a fork would break or share,
# apart from what birth.py renews.
FORK_SAFE = frozenset({"numpy", "scipy", "pandas", "matplotlib"})
MPI = "mpi4py.MPI"

_STANDARD_FOLDER = os.path.dirname(os.__file__)


class _Stop(Exception):
    pass


def leading_imports(kind: str, target: str) -> list[Import]:
    """Each fork-safe module, or MPI, in the program's order."""
    if kind == "call":
        return [(name, ()) for name in target.split(",")]
    scan = _Scan()
    try:
        if kind == "code":
            scan.source(target, "")
        elif kind == "script":
            scan.file(target, "")
        else:
            scan.module(target.partition(":")[0], ("__main__",) if kind == "module" else ())
    except (_Stop, OSError, SyntaxError, ValueError, ImportError, RecursionError):
        pass
    return scan.found


def find(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """Where an import would find a module. Unlike importlib.util.find_spec, it imports no parent."""
    specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def is_standard(spec: ModuleSpec) -> bool:
    origin = spec.origin or ""
    inside = origin.startswith(_STANDARD_FOLDER + os.sep) and "-packages" + os.sep not in origin
    return inside or origin in ("built-in", "frozen") or "lib-dynload" in origin


class _Scan:
    def __init__(self) -> None:
        self.found: list[Import] = []
        self._seen: dict[str, ModuleSpec] = {}

    def file(self, path: str, package: str) -> None:
        if not os.path.isfile(path):  # a pipe can be read only once
            raise _Stop
        with open(path, "rb") as file:
            self.source(file.read(), package)

    def source(self, text: str | bytes, package: str) -> None:
        tree = compile(text, "<scan>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        for statement in tree.body:  # type: ignore[attr-defined]
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    self.module(alias.name, ())
            elif isinstance(statement, ast.ImportFrom):
                base = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
                name = ".".join(filter(None, (base, statement.module)))
                self.module(name, tuple(alias.name for alias in statement.names))
            elif not _is_inert(statement):
                raise _Stop

    def module(self, name: str, names: tuple[str, ...]) -> None:
        top, *rest = name.split(".")
        spec = self._seen.get(top) or find(top)
        if spec is None:
            raise _Stop
        if is_standard(spec):
            return
        # A user's own numpy.py is not numpy.
        installed = spec.submodule_search_locations is not None
        if top in FORK_SAFE and installed:
            self.found.append((name, names))
        elif top == "mpi4py" and installed:
            if rest or "MPI" in names:
                self.found.append((MPI, ()))
        else:
            self._follow(spec)
            for part in rest:
                if not (spec := self._submodule(spec, part)):
                    raise _Stop
            for part in names:
                self._submodule(spec, part)

    def _submodule(self, parent: ModuleSpec, part: str) -> ModuleSpec | None:
        folders = parent.submodule_search_locations
        try:
            spec = find(f"{parent.name}.{part}", folders) if folders else None
        except KeyError:  # a namespace package inside a package that has not been imported
            raise _Stop from None
        if spec:
            self._follow(spec)
        return spec

    def _follow(self, spec: ModuleSpec) -> None:
        if spec.name in self._seen:
            return
        self._seen[spec.name] = spec
        if spec.origin and not spec.origin.endswith(".py"):
            raise _Stop
        if spec.origin:
            self.file(spec.origin, spec.parent or "")


def _is_inert(node: object) -> bool:
    """Whether this only gives names to constants, functions and plain classes."""
    if isinstance(node, ast.FunctionDef):
        defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
        return not node.decorator_list and all(map(_is_inert, defaults))
    if isinstance(node, ast.ClassDef):
        return not (node.bases or node.keywords or node.decorator_list) and all(map(_is_inert, node.body))
    if isinstance(node, ast.Assign):
        return all(isinstance(target, ast.Name) for target in node.targets) and _is_inert(node.value)
    if isinstance(node, ast.Expr):
        return _is_inert(node.value)
    if isinstance(node, (ast.Tuple, ast.List)):
        return all(map(_is_inert, node.elts))
    return isinstance(node, (ast.Constant, ast.Name, ast.Pass))
