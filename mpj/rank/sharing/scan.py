"""Static analysis of the user's source: which settings it may have changed before each of its imports.

One run cannot show this, since the next may take another branch. Each file is reduced to a list of events, and these
are put in execution order, as far as that can be told. Any doubt counts against sharing.
"""

from __future__ import annotations

import _ast as ast

from .installation import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    # The kind of event, a name, and whether the statement always runs.
    Event = tuple[str, Any, bool]
    Constant = tuple[bytes, list[str], tuple[str, str]]
    Summary = dict[str, list[Event]]  # by function; the module's own code is under ""

PROCESS = "*"  # in place of a package: the variables, the working folder or the CPUs
IMPORT, CALL, MENTION = "import", "call", "mention"  # the last two name a function of the user's
ASSIGNS, CONFIGURES = "assigns", "configures"  # a package, by assignment, or by a call whose result is not wanted
CONSTANT = "constant"  # a setting that is the same in every run; its name is its digest, its strings and the change

_CHANGE_PROCESS = {
    "putenv",
    "unsetenv",
    "setenv",
    "delenv",
    "load_dotenv",
    "chdir",
    "sched_setaffinity",
    "cpu_affinity",
}
_ENVIRON = {"environ", "environb"}
SETTING_NAMES = {*_CHANGE_PROCESS, *_ENVIRON, "rc"}
_MAY_SKIP = (ast.Lambda, ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_READS = {"get", "items", "keys", "values", "copy"}
_IN_CONSTANTS = {"os", "str", "getenv", "get", "setdefault", "update", "pop", *_ENVIRON}
_OPEN_TO_CONSTANTS = {
    ("mpi4py", "rc"),
    ("matplotlib", "use"),
    ("warnings", "simplefilter"),
    ("warnings", "filterwarnings"),
}


def summarise(source: bytes | str, package: str) -> Summary:
    """Reduce a file to its events, by function. `package` is what a relative import starts from."""
    try:
        tree = compile(source, "<scan>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        return _File(tree, package).summary
    except (SyntaxError, ValueError, RecursionError):
        return {"": [(ASSIGNS, PROCESS, False)]}


def _children(node: Any) -> Iterator[Any]:
    for field in node._fields:
        value = getattr(node, field, None)
        yield from (child for child in (value if isinstance(value, list) else [value]) if isinstance(child, ast.AST))


def _walk(node: Any) -> list[Any]:
    nodes = [node]
    for each in nodes:
        nodes += _children(each)
    return nodes


def _word(node: Any) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


class _File:
    def __init__(self, tree: Any, package: str) -> None:
        self._package = package
        self._imported: dict[str, tuple[str, ...]] = {}  # what each name stands for
        for node in _walk(tree):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias, name in zip(node.names, self._names(node)):
                    whole = alias.asname or isinstance(node, ast.ImportFrom)
                    parts = name.split(".")
                    self._imported[alias.asname or alias.name.partition(".")[0]] = tuple(parts if whole else parts[:1])
        self._returns = 0  # so far in this function; what follows one may not run
        self.summary: Summary = {"": []}
        self._block(tree.body, self.summary[""], True)

    def _names(self, node: Any) -> list[str]:
        base = ""
        if isinstance(node, ast.ImportFrom):
            anchor = self._package.rsplit(".", node.level - 1)[0] if node.level else ""
            base = "".join(f"{part}." for part in (anchor, node.module) if part)
        return [base + alias.name for alias in node.names]

    def _path(self, node: Any) -> tuple[str, ...]:
        """The dotted name that an expression starts with, if that has been imported."""
        if isinstance(node, ast.Name):
            return self._imported.get(node.id, ())
        if isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
            base = self._path(node.func if isinstance(node, ast.Call) else node.value)
            return (*base, node.attr) if base and isinstance(node, ast.Attribute) else base
        return ()

    def _block(self, statements: list[Any], events: list[Event], certain: bool) -> None:
        returns = self._returns
        for node in statements:
            certain = certain and self._returns == returns
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                for parts in (name.split(".") for name in self._names(node)):
                    events += [(IMPORT, ".".join(parts[: count + 1]), certain) for count in range(len(parts))]
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
                    self._expression(default, node, events, certain)
                returns = self._returns
                self._block(node.body, self.summary.setdefault(node.name, []), True)
                self._returns = returns
                events += [(MENTION, node.name, False)] if node.decorator_list else []
            elif isinstance(node, ast.ClassDef):
                methods = [(MENTION, getattr(item, "name", "."), False) for item in node.body]
                self.summary.setdefault(node.name, []).extend(methods)
                self._block(node.body, events, certain)
            elif constant := self._constant(node):
                events.append((CONSTANT, constant, certain))
            else:
                self._statement(node, events, certain)

    def _statement(self, node: Any, events: list[Event], certain: bool) -> None:
        is_main_guard = isinstance(node, ast.If) and _word(getattr(node.test, "left", None)) == "__name__"
        always = is_main_guard or isinstance(node, (ast.With, ast.Try))
        certain_part = node.body[: 1 if getattr(node, "handlers", None) else None] if always else ()
        first, returns = len(events), self._returns
        for child in _children(node):
            if isinstance(child, ast.stmt):
                self._block([child], events, certain and child in certain_part and self._returns == returns)
            elif isinstance(child, (ast.expr, ast.withitem)):
                self._expression(child, node, events, certain)
            else:  # an `except` or a `case`
                self._statement(child, events, False)
        self._returns += isinstance(node, ast.Return)
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):  # its next turn comes after this one's changes
            events += dict.fromkeys((kind, name, False) for kind, name, _ in events[first:] if kind in (IMPORT, CALL))

    def _expression(self, node: Any, parent: Any, events: list[Event], certain: bool) -> None:
        path = self._path(node)
        word = path[-1] if path and isinstance(node, ast.Name) else _word(node)
        if word in _CHANGE_PROCESS or (word in _ENVIRON and not _is_read(node, parent)):
            events.append((ASSIGNS, PROCESS, False))
        elif path and not isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
            if path[:2] not in (("sys", "path"), ("sys", "argv")):
                events.append((ASSIGNS, PROCESS if path[:2] == ("sys", "modules") else path[0], False))
        elif _word(getattr(node, "func", None)) in ("setattr", "delattr") and node.args:
            events += [(ASSIGNS, package, False) for package in self._path(node.args[0])[:1]]
        elif path and isinstance(node, ast.Call) and isinstance(parent, (ast.Expr, ast.withitem)):
            events += [(CONFIGURES, path[0], False)] if path[:2] != ("mpi4py", "MPI") else []
        for child in _children(node):
            self._expression(child, node, events, certain and not isinstance(node, _MAY_SKIP))
        if word:
            is_called = getattr(parent, "func", None) is node and (path or isinstance(node, ast.Name))
            events.append((CALL if is_called else MENTION, word, certain))

    def _constant(self, node: Any) -> Constant | None:
        """Describe the statement if it only makes a setting, from constants and environment variables alone."""
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "value", None)
        path = self._path(target) if isinstance(node, (ast.Assign, ast.Expr)) else ()
        if not (path or isinstance(node, (ast.For, ast.If, ast.Delete))):
            return None
        nodes = _walk(node)
        words = set(filter(None, map(_word, nodes)))
        if path[:2] in _OPEN_TO_CONSTANTS:
            change = CONFIGURES, path[0]
            names = [each for each in nodes if isinstance(each, ast.Name) and not each.id.endswith("Warning")]
            is_constant = all(self._path(name)[:1] == path[:1] for name in names)
        else:
            change = ASSIGNS, PROCESS
            counters = {_word(each.target) for each in nodes if isinstance(each, (ast.For, ast.comprehension))}
            imports = any(isinstance(each, (ast.Import, ast.ImportFrom)) for each in nodes)
            is_constant = bool(words & _ENVIRON) and words - counters <= _IN_CONSTANTS and not imports
        values = [each.value for each in nodes if isinstance(each, ast.Constant)]
        values += [each.arg for each in nodes if isinstance(each, ast.keyword)]
        shape = [_word(each) or type(each).__name__ for each in nodes]
        strings = [value for value in values if isinstance(value, str)]
        return (digest((shape, values)), strings, change) if is_constant else None


def _is_read(environ: Any, parent: Any) -> bool:
    if isinstance(parent, ast.Subscript):
        return isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.Call):
        return _word(parent.func) in ("dict", "sorted", "list", "print", "len")
    return _word(parent) in _READS or isinstance(parent, (ast.Compare, ast.Dict, ast.comprehension, ast.For))


class ExecutionOrder:
    """The events of one module in execution order, with those of the user's functions and modules that it reaches."""

    def __init__(self, summaries: dict[str, Summary], root: str) -> None:
        self.reached = {root}
        self.changed: set[tuple[str, str]] = set()  # by the end: ASSIGNS or CONFIGURES, and a package
        self.before: dict[str, set[tuple[str, str]]] = {}  # the same, at each import
        self.strings: list[str] = []  # in its constant settings
        self.order: list[object] = []  # of imports and constant settings
        self._summaries = summaries
        self._functions: dict[str, list[Event]] = {}
        for summary in summaries.values():
            for name in summary.keys() - {""}:
                self._functions.setdefault(name, []).extend(summary[name])
        self._settled: set[str] = set()
        self._entered: set[str] = set()
        self._run(summaries[root][""], True, True)
        for module in sorted(self.reached):  # something that cannot be seen from here may call these
            self._run([(MENTION, name, False) for name in sorted(summaries[module]) if name], False, False)

    def _run(self, events: list[Event], certain: bool, in_place: bool) -> None:
        """Code that is not `in_place` runs at an unknown later time, so its imports come after every change."""
        for kind, name, always in events:
            if kind == IMPORT:
                self._import(name, certain and always, in_place)
            elif kind == CONSTANT and certain and always:
                self.strings += name[1]
                self.order.append(name[0])
            elif kind == CONSTANT:
                self.changed.add(name[2])
            elif kind in (ASSIGNS, CONFIGURES):
                self.changed.add((kind, name))
            elif name in self._entered:
                self._entered_again(name)
            elif name in self._functions:
                self._entered.add(name)
                self._run(self._functions[name], certain and always and kind == CALL, in_place and kind == CALL)

    def _import(self, name: str, certain: bool, in_place: bool) -> None:
        if name not in self._settled:
            self.order.append(name)
            self.before[name] = set(self.changed) if in_place and name not in self.before else self.changed
            self._settled.update([name] if certain else [])
        if name in self._summaries and name not in self.reached:
            self.reached.add(name)
            self._run(self._summaries[name][""], certain, in_place)

    def _entered_again(self, function: str) -> None:
        for kind, name, _ in self._functions[function]:
            if kind == IMPORT and name not in self._settled:
                self.before[name] = self.changed
