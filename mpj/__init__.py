"""mpjrun's Python API. The names in `__all__` are public; every submodule is private."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mpj._context import context

__all__ = ["context"]
_HOMES = {"context": "mpj._context"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'mpj' has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
