"""Shell job control. `command` is the process that the shell started: this one, or the client of a warm start."""

import os
import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpj.warm.handover import Client


class ThisProcess:
    def pid(self) -> int:
        return os.getpid()

    def in_background(self) -> bool:
        """Whether standard input is a terminal on which somebody else is in the foreground."""
        try:
            return os.tcgetpgrp(0) != os.getpgrp()
        except OSError:  # not our controlling terminal, so no job control applies
            return False

    def stop(self) -> None:
        """Suspend by SIGTSTP, not SIGSTOP: the shell reports it as usual, and with no shell to resume us we go on."""
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)


command: "ThisProcess | Client" = ThisProcess()
