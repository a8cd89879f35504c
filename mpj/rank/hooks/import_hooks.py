"""Post-import hooks: run a callback on a module as soon as it has been imported, before the importer sees it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Collection

acting: list[str] = []  # modules whose callbacks are running; their effects do not count as the import's
_actions: dict[str, list[Callable[[Any], None]]] = {}
_preparations: dict[str, Callable[[Any], None]] = {}


def after_import(name: str, action: Callable[[Any], None], before: Callable[[Any], None] | None = None) -> None:
    """Call `action(module)` after the import, or now if it is done. `before` runs ahead of the module's own code."""
    if sys.modules.get(name):
        action(sys.modules[name])
        return
    if not _actions:
        sys.meta_path.insert(0, _Finder())
    _actions.setdefault(name, []).append(action)
    if before:
        _preparations[name] = before


def run_for_revealed(names: Collection[str]) -> None:
    """Run the callbacks of shared modules, which enter sys.modules without being loaded."""
    for name in [name for name in _actions if name in names]:
        around_import(name, sys.modules[name], lambda _: None)


def around_import(name: str, module: Any, execute: Callable[[Any], None]) -> None:
    if name in _preparations:
        _preparations[name](module)
    execute(module)
    acting.append(name)
    try:
        for action in _actions.get(name, ()):
            action(module)
    finally:
        acting.remove(name)


class _Finder:
    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name not in _actions:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec and spec.loader:
            loader, execute = spec.loader, spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                around_import(name, module, execute)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
