"""Per-rank state in libraries that all ranks share: random generators, loggers and some environment variables."""

from __future__ import annotations

import os
import sys

from ..hooks import import_hooks
from . import modules, ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_PER_RANK_VARIABLES = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION")  # pytest fails if another thread has removed them


def install() -> None:
    os.environ.__class__ = _Environ
    import_hooks.after_import("random", _split_random)
    import_hooks.after_import("numpy.random", _split_numpy_random)
    import_hooks.after_import("logging", _split_logging)
    for name in ("_pytest.config", "_pytest.pathlib"):  # they fetch test files and conftest.py from sys.modules
        import_hooks.after_import(name, lambda module: setattr(module, "sys", _SysForPytest()))


class _SysForPytest:
    modules = modules.OwnModules()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(sys, name, value)


class _Environ(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        return ranks.current().env.get(name) or super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        if name in _PER_RANK_VARIABLES:
            ranks.current().env[name] = value
        else:
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        if name in _PER_RANK_VARIABLES:
            ranks.current().env.pop(name, None)
        else:
            super().__delitem__(name)


def _split_random(random: Any) -> None:
    _redirect_methods([random], random._inst, random.Random)
    os.register_at_fork(after_in_child=random.seed)


def _split_numpy_random(random: Any) -> None:
    mtrand, kind = random.mtrand, random.RandomState

    class RandomState(kind):  # type: ignore[misc, valid-type]
        def __getattribute__(self, name: str) -> Any:
            return getattr(ranks.current().own(kind, kind), name)

    # scipy and others take the global generator itself.
    shared, mtrand._rand = mtrand._rand, RandomState()
    _redirect_methods([random, mtrand], shared, kind)
    for module in filter(None, [sys.modules.get("scipy.stats")]):
        for distribution in vars(module).values():
            if getattr(distribution, "_random_state", None) is shared:
                distribution._random_state = mtrand._rand


def _redirect_methods(owners: list[Any], shared: object, kind: Callable[[], object]) -> None:
    """Make functions such as random.random, which are methods of the `shared` generator, use the rank's own."""

    def redirected(name: str, method: Any) -> Callable[..., Any]:
        def function(*args: object, **kwargs: object) -> Any:
            return getattr(ranks.current().own(kind, kind), name)(*args, **kwargs)

        function.__name__ = function.__qualname__ = name
        function.__module__, function.__doc__ = owners[0].__name__, method.__doc__
        return function

    for name, method in list(vars(owners[0]).items()):
        if getattr(method, "__self__", None) is shared:
            function = redirected(name, method)
            for module in owners:
                setattr(module, name, function)


def _split_logging(logging: Any) -> None:
    for name in ("handlers", "filters", "level", "propagate", "disabled", "_cache"):
        setattr(logging.Logger, name, _per_rank_setting(name))


def _per_rank_setting(name: str) -> property:
    """A per-rank attribute of Logger. Ranks start from its first value, or what a library set during its import."""

    def get(logger: Any) -> Any:
        common = vars(logger)[name]
        if ranks.running.library:
            return common
        own = _settings(logger)
        if name not in own:
            own[name] = common.copy() if isinstance(common, (list, dict)) else common
        return own[name]

    def put(logger: Any, value: object) -> None:
        for_all = ranks.running.library or name not in vars(logger)
        (vars(logger) if for_all else _settings(logger))[name] = value

    return property(get, put)


def _settings(logger: object) -> dict[str, Any]:
    return ranks.current().own(logger, dict)
