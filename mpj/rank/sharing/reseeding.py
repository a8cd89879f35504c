"""Renew in a forked rank what a fresh interpreter gets from the system at import: seeds, keys, ids and times."""

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Container, Iterable

# The state of each well-known global generator, which an import must neither seed nor draw from.
GLOBAL_STATES: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.getstate(),
    "numpy.random": lambda module: [getattr(part, "tobytes", part.__repr__)() for part in module.get_state()],
    "torch": lambda module: module.default_generator.initial_seed(),
}


def _threading(module: Any) -> None:
    if _thread.get_ident() == module.main_thread().ident:
        module.main_thread()._native_id = _thread.get_native_id()


def _process(module: Any) -> None:
    module.current_process().authkey = os.urandom(32)
    module.ORIGINAL_DIR = os.getcwd()


def _logging(module: Any) -> None:
    module._startTime = time.time_ns() if isinstance(module._startTime, int) else time.time()


# The `random` module reseeds itself at a fork.
_BY_MODULE: dict[str, Callable[[Any], object]] = {
    "threading": _threading,
    "logging": _logging,
    "multiprocessing.process": _process,
    "multiprocess.process": _process,
    "billiard.process": _process,
    "numpy.random": lambda module: module.seed(),
    "torch": lambda module: module.default_generator.seed(),
}
# What these read from the system's entropy is renewed here, or only names a lock.
KNOWN_READERS = {*_BY_MODULE, "xarray.backends.locks", "dask.utils"}
KNOWN_USERS = {"rich"}  # it draws from `random`, to number the links that it shows


def renew_modules(names: Container[str]) -> None:
    """Renew the state of each module in `names` that is known to need it."""
    for name, renew in _BY_MODULE.items():
        if name in names:
            try:
                renew(sys.modules[name])
            except (AttributeError, OSError):  # another package of that name, or a working folder that has gone
                continue


def renew_generators(generators: Iterable[Any]) -> None:
    """Reseed `random.Random` objects, numpy's seed sequences and its bit generators, which must follow those."""
    for generator in generators:
        if hasattr(generator, "seed"):
            generator.seed()
        elif hasattr(generator, "entropy"):
            generator.__init__(**{**generator.state, "entropy": None})
        else:
            generator.state = type(generator)(generator._seed_seq).state


def numpy_entropy(generator: Any) -> int | None:
    """The number that one of numpy's seed sequences or bit generators was seeded with, if it was one number."""
    entropy = getattr(getattr(generator, "_seed_seq", generator), "entropy", None)
    return entropy if isinstance(entropy, int) else None
