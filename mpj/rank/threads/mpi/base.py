"""What our MPI classes build on: `real`, which has mpi4py.MPI's original names, and the base class of handles."""

from __future__ import annotations

from types import SimpleNamespace

from .. import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

real: Any = SimpleNamespace()


def load(mpi: Any) -> None:
    """Fill `real`. Call it before importing the other modules, which read its constants as they load."""
    if not hasattr(mpi, "buffer"):
        raise ranks.unsupported("An mpi4py older than 4.0")
    vars(real).update(vars(mpi))


def error(name: str) -> Exception:
    """Create the MPI.Exception for an error class, such as `RANK` for ERR_RANK."""
    return real.Exception(getattr(real, f"ERR_{name}"))  # type: ignore[no-any-return]


class Handle:
    """A reference to a communicator, request, group or message, or a null one."""

    _target: Any = None

    def __new__(cls, other: Handle | None = None, *_: object, **__: object) -> Any:
        """As in mpi4py, a subclass is made from an existing handle, whatever its `__init__` does."""
        self = super().__new__(cls)
        if other is not None:
            if not isinstance(other, Handle):
                raise TypeError(f"expecting an MPI handle, not {type(other).__name__}")
            self._target = other._target
        return self

    @classmethod
    def _of(cls, target: object) -> Any:
        self = cls.__new__(cls)
        self._target = target
        return self

    def __bool__(self) -> bool:
        return self._target is not None

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Handle) and self._kind() is other._kind()):
            return NotImplemented
        return self._target is other._target

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        for name, constant in CONSTANTS.items():
            if constant == self:
                return name if constant is self else (type(self), (constant,))
        raise ValueError("cannot serialize object")

    def _kind(self) -> type:
        return next(kind for kind in type(self).__mro__ if Handle in kind.__bases__)

    @property
    def handle(self) -> int:
        raise ranks.unsupported("Passing a communicator or another handle to C")

    def py2f(self) -> int:
        return self.handle

    toint = py2f


CONSTANTS: dict[str, Handle] = {}  # the predefined handles, by name
