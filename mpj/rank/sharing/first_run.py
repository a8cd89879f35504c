"""Which well-known packages a program imports before it runs any other code. A first run shares these.

Other code might set `os.environ`, `sys.path` or `mpi4py.rc`, and so change what a later import does. The
scan reads source and runs none. It follows imports into other modules, and stops at the first doubt.
"""

from __future__ import annotations

import _ast as ast
import os

from .installation import WELL_KNOWN, find, is_standard
from .units import MPI

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    Import = tuple[str, tuple[str, ...]]  # a module, and the names taken from it


class _Stop(Exception):
    pass


def leading_imports(kind: str, target: str) -> list[Import]:
    """The well-known modules, and MPI, that the program imports first, in its order."""
    if kind == "call":
        return [(name, ()) for name in target.partition(":")[0].split(",")]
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
        if top in WELL_KNOWN and installed:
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
