"""`mpj.state`: where a rank keeps things from one call to the next."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

_DICT_METHODS = ("get", "setdefault", "pop", "update", "clear")
_by_rank: dict[str | None, dict[str, Any]] = defaultdict(dict)  # ranks that are threads share this module


def _own() -> dict[str, Any]:
    return _by_rank[os.environ.get("MPJ_RANK")]


class State:
    """The calling rank's own namespace. `state.mesh` and `state["mesh"]` are the same."""

    __slots__ = ()
    __module__ = "mpj"

    def __getattr__(self, name: str) -> Any:
        if name in (own := _own()):
            return own[name]
        if name == "__dict__":
            return own
        if name in _DICT_METHODS:
            return getattr(own, name)
        raise AttributeError(f"mpj.state has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        _own()[name] = value

    def __delattr__(self, name: str) -> None:
        if name not in _own():
            raise AttributeError(f"mpj.state has no attribute {name!r}")
        del _own()[name]

    def __getitem__(self, name: str) -> Any:
        return _own()[name]

    __setitem__ = __setattr__

    def __delitem__(self, name: str) -> None:
        del _own()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_own())

    def __len__(self) -> int:
        return len(_own())

    def __repr__(self) -> str:
        return f"mpj.state({', '.join(f'{name}={value!r}' for name, value in _own().items())})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """On its way to a rank it stands for that rank's own. From a rank, it is a copy of what is in it."""
        return (SimpleNamespace, (), _own()) if "_mpj.rank.calls.serving" in sys.modules else "state"


state = State()
