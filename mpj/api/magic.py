"""`%load_ext mpj`, which gives IPython and Jupyter the cell magic `%%mpj`."""

import shlex
import sys
from typing import Any

from mpj.api.run import JobError
from mpj.api.world import Ranks
from mpj.core.errors import UserError
from mpj.flags.table import FLAGS
from mpj.launcher.options import command_line


class _Value:
    """Rank 0's value, as that rank has rendered it."""

    def __init__(self, bundle: dict[str, Any]) -> None:
        self._bundle = bundle

    def __repr__(self) -> str:
        return str(self._bundle["text/plain"])

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        return self._bundle


class _Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._ranks: Ranks | None = None
        self._words: list[str] = []  # the latest flags
        self._flags = ""  # the same, in a form that does not depend on their spelling
        self._installs = False

    def mpj(self, line: str, cell: str) -> _Value | None:
        """Run the cell on MPI ranks that stay up, in a namespace that lasts.

            %%mpj -n 4
            from mpi4py import MPI
            MPI.COMM_WORLD.allreduce(1)

        The flags are mpjrun's. With none, or the same ones, a cell runs on the ranks of the last. Others start new
        ranks. Every rank's output is shown, and rank 0's figures and last expression.
        """
        lines = [f"%%mpj {line}\n", *(text + "\n" for text in cell.split("\n"))]
        try:
            bundle = self._ranks_for(line).run_cell(self._cell_name(), lines, self._shell.display_pub.publish)
        except (JobError, KeyboardInterrupt) as error:
            text = f"{type(error).__name__}: {error}".removesuffix(": ")
            vars(error)["_render_traceback_"] = text.splitlines  # which IPython shows in place of our own frames
            raise
        return bundle and _Value(bundle)

    def close(self) -> None:
        ranks, self._ranks = self._ranks, None
        if ranks:
            ranks.close()

    def _cell_name(self) -> str:
        frame: Any = sys._getframe()
        while frame and not (words := self._shell.compile.format_code_name(frame.f_code.co_filename)):
            frame = frame.f_back
        return " ".join(words) if frame else "Cell"

    def _ranks_for(self, line: str) -> Ranks:
        from IPython.core.error import UsageError

        try:
            words = shlex.split(line, comments=True)
            if words or not self._flags:
                words, flags, installs = _read_flags(words)
                if flags != self._flags:
                    self._replace("the flags have changed")
                self._words, self._flags, self._installs = words, flags, installs
            if self._ranks and self._ranks.has_ended() and (ending := self._ranks.ending):
                self._replace(f"the last ranks have ended ({ending.args[0].splitlines()[0]})")
            self._ranks = self._ranks or Ranks("%%mpj", ["-x", "MPLBACKEND=agg", *self._words], self._installs)
        except (UserError, ValueError) as error:
            raise UsageError(f"%%mpj: {getattr(error, 'message', error)}") from None
        return self._ranks

    def _replace(self, why: str) -> None:
        if self._ranks:
            print(f"mpjrun: {why}; starting new ranks, with an empty namespace", file=sys.stderr, flush=True)
            self.close()


def _read_flags(words: list[str]) -> tuple[list[str], str, bool]:
    """The flags with the default size, what they amount to, and whether they ask for an environment."""
    line = command_line.parse(words)
    if len(line.parts) > 1 or line.parts[0].argv:
        raise ValueError("only mpjrun's flags go on this line; the code goes below it")
    job, own = line.flags, line.parts[0].flags
    for flag in FLAGS:
        given = job.value_of(flag) or own.value_of(flag) or (flag.name == "debug_rank" and job.has(flag))
        if given and (not flag.keyword or flag.name == "restarts"):
            raise ValueError(f"--{flag.name.replace('_', '-')} is only for the mpjrun command")
    if not (own.size or job.conf):
        return _read_flags(["-n", "4", *words])
    return words, repr([vars(job), vars(own)]), bool(job.install or job.requirements)


_magics: dict[Any, _Magic] = {}  # by shell


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(_magics.setdefault(shell, _Magic(shell)).mpj, "cell", "mpj")


def unload_ipython_extension(shell: Any) -> None:
    del shell.magics_manager.magics["cell"]["mpj"]
    _magics.pop(shell).close()
