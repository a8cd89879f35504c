"""Record an import's monkey patches to other packages, so that they can be undone until a rank makes that import.

It sees a module's globals, and one level below them: dicts, lists, sets, classes and instances.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

_ABSENT = object()
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_MODULE = type(sys)
_FUNCTION = type(lambda: None)
# The import system's own records, and caches whose content nobody can tell.
_IGNORED = {"modules", "path_importer_cache", "environ", "environb", "argv", "stdin", "stdout", "stderr"}
_CACHES = {"re", "linecache", "typing", "encodings", "threading", "random"}  # only their globals are looked at


def _content(holder: Any) -> Any:
    """The list, set or mapping in which a change to this object shows. None if it has none."""
    kind = type(holder)
    if kind in (dict, list, set):
        return holder
    if issubclass(kind, type):
        changeable = type.__getattribute__(holder, "__flags__") & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        return type.__getattribute__(holder, "__dict__") if changeable else None
    if kind is _FUNCTION or not kind.__dictoffset__ or issubclass(kind, dict):
        return None
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return None


class Patch:
    """One change to a module, or to the object that one of its globals names."""

    def __init__(self, module: Any, attribute: str | None, key: Any, old: Any, new: Any, order: int) -> None:
        """For a list or set, `old` or `new` is the item, and `key` says whether it is at the front."""
        self.module = module
        self.order = order
        self._attribute = attribute
        self._key = key
        self._old = old
        self._new = new

    def undo(self) -> None:
        self._replace(self._new, self._old)

    def redo(self) -> None:
        self._replace(self._old, self._new)

    def conflicts(self) -> bool:
        """Whether the program has replaced what the import replaces, and might have wrapped."""
        content = _content(self._holder())
        if content is None or type(content) in (list, set):
            return False
        found = content.get(self._key, _ABSENT)
        return found is not self._old and found is not self._new

    def _holder(self) -> Any:
        # By name, because warnings.catch_warnings puts a copy in the place of warnings.filters.
        return self.module if self._attribute is None else vars(self.module).get(self._attribute)

    def _replace(self, old: Any, new: Any) -> None:
        holder = self._holder()
        content = _content(holder)
        if type(content) is list:
            content[:] = [item for item in content if item is not old and item is not new]
            if new is not _ABSENT:
                content.insert(0 if self._key else len(content), new)
        elif type(content) is set:
            content.discard(old)
            content.update([new] if new is not _ABSENT else [])
        elif type(content) is dict:
            if new is _ABSENT:
                content.pop(self._key, None)
            else:
                content[self._key] = new
        elif content is not None and new is not _ABSENT:
            type.__setattr__(holder, self._key, new)
        elif content is not None and self._key in content:
            type.__delattr__(holder, self._key)


class Snapshot:
    """A module as it was, to compare it with later."""

    _count = 0

    def __init__(self, module: Any) -> None:
        self._module = module
        self._parts = dict(self._copy())

    @staticmethod
    def supports(name: str) -> bool:
        return type(sys.modules.get(name)) is _MODULE and name != "__main__" and "importlib" not in name

    def take_changes(self) -> list[Patch]:
        """Return the changes since the last call."""
        patches = []
        for attribute, (content, saved) in self._parts.items():
            try:
                if content == saved:
                    continue
            except Exception:  # an array, which is no longer the same one
                pass
            for key, old, new in _differences(saved, content):
                is_submodule = attribute is None and new is sys.modules.get(f"{self._module.__name__}.{key}")
                if not is_submodule and key != "__warningregistry__":
                    Snapshot._count += 1
                    patches.append(Patch(self._module, attribute, key, old, new, Snapshot._count))
            self._parts[attribute] = content, content.copy()
        return patches

    def _copy(self) -> Iterator[tuple[str | None, tuple[Any, Any]]]:
        namespace = vars(self._module)
        yield None, (namespace, namespace.copy())
        for name, value in list(namespace.items()) if namespace.get("__name__") not in _CACHES else ():
            if not (name.startswith("__") or name in _IGNORED):
                content = None if issubclass(type(value), _MODULE) else _content(value)
                if content is not None:
                    yield name, (content, content.copy())


def _differences(old: Any, new: Any) -> Iterator[tuple[Any, Any, Any]]:
    if type(old) is dict:
        for key in [*old, *(key for key in new if key not in old)]:
            if old.get(key, _ABSENT) is not new.get(key, _ABSENT):
                yield key, old.get(key, _ABSENT), new.get(key, _ABSENT)
        return
    before, after = set(map(id, old)), set(map(id, new))
    yield from ((False, item, _ABSENT) for item in old if id(item) not in after)
    items = list(new)
    front = next((place for place, item in enumerate(items) if id(item) in before), 0)
    yield from ((True, _ABSENT, item) for item in reversed(items[:front]))
    yield from ((False, _ABSENT, item) for item in items[front:] if id(item) not in before)
