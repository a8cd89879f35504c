"""Import mpi4py.MPI before the fork without starting MPI, and start it in each rank as that import would have."""

from __future__ import annotations

import os
import sys

from ..hooks import frames, mpi_import, mpi_settings
from . import steps
from .steps import Stop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .steps import Step

MPI = "mpi4py.MPI"
_LEVELS = ("single", "funneled", "serialized", "multiple")


class Unstarted:
    def __init__(self) -> None:
        self.step: int | None = None  # the number of the step that has imported it
        self.followers: dict[str, Callable[[Any], object]] = {}  # `after_mpi`, of the modules that came after it
        self._options: dict[str, Any] = {}
        self._programs_rc: dict[str, Any] | None = None

    def is_imported(self) -> bool:
        return self.step is not None or MPI in sys.modules  # which lacks it within OutOfReach

    def before_import(self) -> None:
        """Have the import skip MPI_Init. It keeps its other options, so it finalizes at exit as the program says."""
        if self._programs_rc is not None:
            return
        overrides = [name for name in os.environ if name.startswith("MPI4PY_RC_")]
        if overrides:
            raise Stop(f"{min(overrides)} is set")
        options = mpi_settings.options()
        switches = [options.get("initialize"), options.get("threads"), options.get("finalize") or False]
        if not all(type(switch) is bool for switch in switches) or options.get("thread_level") not in _LEVELS:
            raise Stop("mpi4py.rc has unusual options")
        rc = vars(sys.modules["mpi4py"].rc)
        self._options, self._programs_rc = options, dict(rc)
        rc.update(initialize=False, finalize=mpi_settings.finalizes(options))

    def after_step(self, number: int) -> None:
        if self._programs_rc is not None:
            rc = vars(sys.modules["mpi4py"].rc)
            rc.clear()
            rc.update(self._programs_rc)
            self._programs_rc = None
        if MPI in sys.modules and sys.modules[MPI].Is_initialized():
            raise Stop("it starts MPI")
        if MPI in sys.modules and self.step is None:
            self.step = number

    def start(self, taken: list[Step], place: tuple[str, int]) -> None:
        """Start MPI in a rank, with the variables that the program would have set by then.

        Nothing that the program does before that import can tell. Stacks and tracebacks show the import's `place`.
        """
        for kind, *details in taken[: self.step]:
            if kind == steps.VARIABLE:
                steps.set_variable(*details)
        file, line = place
        code = compile("\n" * (line - 1) + "start()", file or "<string>", "exec")
        frames.call_outermost(exec, code, {"start": self._start})

    def _start(self) -> None:
        module = sys.modules[MPI]
        mpi_import.before_mpi_import(module)
        if self._options["initialize"] and self._options["threads"]:
            module.Init_thread(getattr(module, f"THREAD_{self._options['thread_level'].upper()}"))
        elif self._options["initialize"]:
            module.Init()
        mpi_import.after_mpi_import(module)
        for name, catch_up in self.followers.items():
            if name in sys.modules:
                catch_up(sys.modules[name])


class OutOfReach:
    """Within this context, if it `applies`, an import of mpi4py.MPI goes to the finders even if it has been made."""

    def __init__(self, applies: bool) -> None:
        self._applies = applies

    def __enter__(self) -> None:
        self._module = sys.modules.pop(MPI, None) if self._applies else None
        if self._module:
            del sys.modules["mpi4py"].MPI

    def __exit__(self, *_: object) -> None:
        if self._module:
            sys.modules[MPI] = vars(sys.modules["mpi4py"])["MPI"] = self._module
