"""mpjrun's Python API. The names in `__all__` are public; every submodule is private.

PYTEST_DONT_REWRITE, since it is imported before pytest starts in a rank.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mpj.api.context import comment, context
    from mpj.api.run import JobError, run

__all__ = ["JobError", "comment", "context", "run"]
_HOMES = {"comment": "mpj.api.context", "context": "mpj.api.context", "JobError": "mpj.api.run", "run": "mpj.api.run"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'mpj' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)


def __dir__() -> list[str]:
    return __all__
