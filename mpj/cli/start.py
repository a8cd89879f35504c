"""The console scripts' entry points. Each imports only its own command."""

import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn


def mpjrun() -> NoReturn:
    gc.disable()  # imports make much that lasts and no garbage; it is turned on again once the job starts

    def command() -> int:
        if "_MPJRUN_COMPLETE" in os.environ:
            from mpj.cli.help import complete

            return complete()
        from mpj.cli.mpjrun import main

        return main(sys.argv[1:])

    _run("mpjrun", command)


def mpjdaemon(*first: str) -> NoReturn:
    def command() -> int:
        from mpj.cli.mpjdaemon import main

        return main([*first, *sys.argv[1:]])

    _run("mpjdaemon", command)


def mpjctl() -> NoReturn:
    def command() -> int:
        from mpj.cli.mpjctl import main

        return main(sys.argv[1:])

    _run("mpjctl", command)


def mpjboot() -> NoReturn:
    mpjdaemon("boot")


def mpjhalt() -> NoReturn:
    mpjdaemon("halt")


def _run(name: str, command: Callable[[], int]) -> NoReturn:
    # Until a job has started there is nothing to clean up, or a shepherd to do it.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed stream's number must not go to a socket
        os.set_inheritable(fd, True)
    os.close(fd)

    from mpj.cli.report import guarded

    os._exit(guarded(name, command))  # tearing the interpreter down would add a tenth to a short job


if __name__ == "__main__":
    mpjdaemon()
