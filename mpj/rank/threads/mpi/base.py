"""The real mpi4py.MPI, as it was before its names were taken over."""

from __future__ import annotations

from types import SimpleNamespace

from .. import ranks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

real: Any = SimpleNamespace()


def load(mpi: Any) -> None:
    """The other modules here use its constants as they are imported, so this comes first."""
    if not hasattr(mpi, "buffer"):
        raise ranks.unsupported("An mpi4py older than 4.0")
    vars(real).update(vars(mpi))


def error(name: str) -> Exception:
    """An MPI.Exception, such as for `RANK`."""
    return real.Exception(getattr(real, f"ERR_{name}"))  # type: ignore[no-any-return]


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise ranks.unsupported(what)

    return refuse


def refuse_the_rest(ours: type, theirs: type) -> None:
    """Give `ours` every public name of `theirs` that it lacks, as one that raises."""
    for name, member in vars(theirs).items():
        if not name.startswith("_") and not hasattr(ours, name):
            refuse = refusal(f"MPI.{theirs.__name__}.{name}")
            setattr(ours, name, property(refuse) if hasattr(member, "__set__") else staticmethod(refuse))
