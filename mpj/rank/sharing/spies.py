"""Stand-ins that report a use and pass it on, for what raises no audit event. They last for one import."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator

_ABSENT = object()


class Spy:
    """Stands for a function. Unlike a wrapper function it equals the original, and binds no `self` in a class."""

    def __init__(self, original: Any, action: Callable[..., object]) -> None:
        self.__wrapped__ = original
        self._action: Callable[..., object] | None = action

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._action:
            return self._action(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


class _Arguments(list):  # type: ignore[type-arg]
    """Passes every use on to the real list, since a module may keep it, as `def main(argv=sys.argv)` does."""

    def __init__(self, original: list[str], on_read: Callable[[], None]) -> None:
        self._original = original
        self._action: Callable[[], None] | None = on_read

    def _used(self) -> list[str]:
        if self._action:
            self._action()
        return self._original

    def __radd__(self, other: Any) -> Any:
        return other + self._used()

    def __reduce_ex__(self, _: object) -> Any:
        return list, (self._used(),)


def _passing_on(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self._used(), name)(*args, **kwargs)


for _name in vars(list).keys() - vars(_Arguments).keys() - {"__new__", "__getattribute__", "__class_getitem__"}:
    if callable(vars(list)[_name]):
        setattr(_Arguments, _name, _passing_on(_name))


class Spies:
    def __init__(self) -> None:
        self._placed: list[tuple[Any, str, Any, Any]] = []  # where, under which name, what was there, and the spy
        self._environ_class: Any = None

    def on_function(self, holder: Any, name: str, action: Callable[..., object]) -> None:
        """`action` gets the original function and the arguments, and returns the result."""
        original = getattr(holder, name, None)
        if original and type(original) is not Spy and hasattr(holder, "__dict__"):
            self.replace(holder, name, Spy(original, action))

    def replace(self, holder: Any, name: str, stand_in: object) -> None:
        self._placed.append((holder, name, vars(holder).get(name, _ABSENT), stand_in))
        setattr(holder, name, stand_in)

    def on_arguments(self, on_read: Callable[[], None]) -> None:
        for name in ("argv", "orig_argv"):
            if type(getattr(sys, name, None)) is list:
                self.replace(sys, name, _Arguments(getattr(sys, name), on_read))

    def on_variables(self, on_read: Callable[[str | None], None]) -> None:
        """`on_read` gets None when they are listed. The reads that make up a copy of them all are not reported."""
        base: Any = type(os.environ)
        listed: set[object] = set()

        def getitem(environ: Any, name: Any) -> Any:
            if name in listed:
                listed.remove(name)
            elif isinstance(name, (str, bytes)):
                on_read(os.fsdecode(name))
            return base.__getitem__(environ, name)

        def names(environ: Any) -> Iterator[Any]:
            on_read(None)
            listed.update(base.__iter__(environ))
            return iter(list(base.__iter__(environ)))

        if base is type(os.environb):
            self._environ_class = base
            watched = type(base.__name__, (base,), {"__getitem__": getitem, "__iter__": names})
            os.environ.__class__ = os.environb.__class__ = watched

    def remove(self, modules: Iterable[Any]) -> None:
        """Also from the globals of these modules, which may have taken them by `from os import urandom`."""
        if self._environ_class:
            os.environ.__class__ = os.environb.__class__ = self._environ_class
        originals = {}
        for holder, name, original, stand_in in reversed(self._placed):
            if type(stand_in) in (Spy, _Arguments):
                stand_in._action = None
            if vars(holder).get(name) is stand_in:
                (delattr(holder, name) if original is _ABSENT else setattr(holder, name, original))
            originals[id(stand_in)] = stand_in.__wrapped__ if type(stand_in) is Spy else original

        for namespace in (vars(module) for module in modules if type(module) is type(sys)):
            if not {Spy, _Arguments}.isdisjoint(map(type, namespace.values())):  # id() is slow under an audit hook
                namespace.update({key: originals[id(old)] for key, old in namespace.items() if id(old) in originals})
        self._placed, self._environ_class = [], None
