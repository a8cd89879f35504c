"""A digest of the plain values that an imported module holds.

If two processes get different digests, the import has kept something that differs between them, such as a pid, the
time, a random number, a rank that C code has read, or a setting that the program had made.
"""

from __future__ import annotations

import os
import sys
import time

from .installation import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_DEPTH = 3
_WIDTH = 64  # a larger container is a table of constants, or a registry that later imports add to
_THOROUGH_DEPTH, _THOROUGH_WIDTH = 8, 4096
_LONG = 200  # a longer text is documentation or a template
_LARGE = 1 << 46  # from here on, an integer is likely to come from id() or hash()
_ONLY_DIGITS = {code: " " for code in range(128) if not chr(code).isdigit()}
_BY_REPR = {"datetime", "uuid", "pathlib", "decimal", "fractions"}
_WITH_ATTRIBUTES = {"SimpleNamespace", "Namespace", "partial"}
_FUNCTION = type(digest)
_VARY_HARMLESSLY = {
    *("multiprocess.process", "billiard.process"),  # a key, which each rank renews
    *("xarray.backends.locks", "dask.utils"),  # the names of locks
    "psutil",  # a first sample of CPU times, which it calls meaningless
    "joblib._multiprocessing_helpers",  # the name of a semaphore that it has removed again
    "numpy.f2py.rules",  # a time for a comment in generated code
}


def of(name: str, is_renewed: Callable[[Any], bool], may_vary: bool) -> bytes:
    """Fingerprint the module `name`. `is_renewed` says whether a generator is seeded again in each rank.

    A module that `may_vary` is searched deeper: it has such a generator, has read its pid or has listed the variables.
    """
    module = sys.modules.get(name)
    if name in _VARY_HARMLESSLY or not isinstance(module, type(sys)):
        return b""
    walk = _Walk(name, is_renewed, may_vary)
    try:
        namespace = object.__getattribute__(module, "__dict__")  # a lazy module must stay lazy
        walk.attributes(namespace, _THOROUGH_DEPTH if may_vary else _DEPTH)
        return digest(sorted(map(repr, walk.found)))  # the order of a set, and of what is made from it, varies
    except Exception:  # it holds something that cannot be looked into, which must not fail the program's import
        return os.urandom(8)


def _is_location(text: str) -> bool:
    """Whether the text has a memory address or is a line of a traceback."""
    return " at 0x" in text or text.startswith('  File "')


class _Walk:
    def __init__(self, name: str, is_renewed: Callable[[Any], bool], may_vary: bool) -> None:
        self._may_vary = may_vary
        self._name = name
        self._is_renewed = is_renewed
        self._now = time.time()
        self._width = _THOROUGH_WIDTH if may_vary else _WIDTH
        self._visited: set[int] = set()
        self.found: list[object] = []

    def attributes(self, namespace: Any, depth: int) -> None:
        for key, value in list(namespace.items()):
            if type(key) is str and key.startswith("__"):
                continue
            if type(value) is str and str(key).islower() and not self._may_vary:
                self._numbers_in(value)  # it may be what a loop over a set has left behind
            else:
                self._value(value, depth)

    def _value(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is _FUNCTION:
            if value.__module__ == self._name and (value.__defaults__ or value.__closure__) and depth:
                self._function(value, depth - 1)
        elif kind is str or kind is bytes:
            self._text(value if kind is str else value.decode("latin-1"))
        elif kind is int or kind is float:
            self._number(value)
        elif kind is bool:
            self.found.append(value)
        elif depth and value is not None:
            self._object(value, kind, depth - 1)

    def _number(self, number: float) -> None:
        if any((self._now - 60) * unit < number < (self._now + 60) * unit for unit in (1, 1e6, 1e9) if number > 1e9):
            self.found.append(time.monotonic_ns())  # it is the time, though two runs may fall in the same second
        elif type(number) is float or abs(number) < (1 << 256 if self._may_vary else _LARGE):
            self.found.append(number)

    def _text(self, text: str) -> None:
        """Record a string. Much text varies harmlessly with set order, so as a rule its letters' order is ignored."""
        if self._may_vary and not _is_location(text):
            self.found.append(text)
        elif len(text) < _LONG and not _is_location(text):
            self.found.append(sum(text.encode(errors="replace")))
            self._numbers_in(text)

    def _numbers_in(self, text: str) -> None:
        if len(text) < _LONG and not (text.isalpha() or _is_location(text)):
            words = text.translate(_ONLY_DIGITS).split()
            self.found += (word for word in words if word.isdigit() and (len(word) > 2 or word == text))

    def _function(self, function: Any, depth: int) -> None:
        for value in function.__defaults__ or ():
            self._value(value, depth)
        for cell in function.__closure__ or ():
            try:
                self._value(cell.cell_contents, depth)
            except ValueError:  # it is empty
                continue

    def _object(self, value: Any, kind: type, depth: int) -> None:
        if self._may_vary:  # so deep a walk must not go round in circles
            if id(value) in self._visited or value is sys.modules:
                return
            self._visited.add(id(value))
        if issubclass(kind, type):
            if type.__getattribute__(value, "__dict__").get("__module__") == self._name:
                self.attributes(type.__getattribute__(value, "__dict__"), depth)
            return
        for base in (dict, list, tuple, set, frozenset):
            if issubclass(kind, base):
                if base.__len__(value) <= self._width:
                    for item in list(dict.values(value) if base is dict else base.__iter__(value)):
                        self._value(item, depth)
                    if self._may_vary and base is list:  # it may have been shuffled
                        self.found.append([item for item in list.__iter__(value) if type(item) in (int, str)])
                return
        home = str(kind.__module__)
        if home.partition(".")[0] in _BY_REPR:
            self.found.append(repr(value))
        elif home == "random" or home.startswith("numpy.random."):
            self._generator(value)
        elif home == "numpy":
            if hasattr(kind, "tolist") and value.size <= self._width:
                self.found.append(value.tolist() if value.dtype.kind in "biufcmM" else None)
        elif home == self._name or kind.__name__ in _WITH_ATTRIBUTES or self._looks_into(kind, home):
            try:
                self.attributes(object.__getattribute__(value, "__dict__"), depth)
            except AttributeError:
                return

    def _looks_into(self, kind: type, home: str) -> bool:
        """Whether to walk into an object of another module. Not a logger: it leads to all others, even later ones."""
        return self._may_vary and not issubclass(kind, type(sys)) and home not in ("logging", "os", "threading")

    def _generator(self, generator: Any) -> None:
        generator = getattr(generator, "_bit_generator", generator)
        if not self._is_renewed(generator) and type(generator).__name__ != "SystemRandom":
            state = generator.getstate() if hasattr(generator, "getstate") else getattr(generator, "state", None)
            self.found.append(state)
