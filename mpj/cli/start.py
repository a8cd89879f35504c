"""The console scripts' entry points. Each imports only its own command, and a warm start only the thin client."""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum, and `typing` much more
import gc
import os
import sys

from mpj.cli.report import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn


def mpjrun() -> "NoReturn":
    gc.disable()  # imports make much that lasts and no garbage; it is turned on again once the job starts

    def command() -> int:
        if "_MPJRUN_COMPLETE" in os.environ:
            from mpj.cli.help import complete

            return complete()
        cold = _try_warm("mpjrun", sys.argv[1:])
        from mpj.core.imports import without

        with without("typing_extensions"):  # msgspec would import it, and with it inspect, ahead of the keeper's start
            from mpj.cli.mpjrun import main

        return main(sys.argv[1:], cold=cold)

    _run("mpjrun", command)


def mpjdaemon(*first: str) -> "NoReturn":
    def command() -> int:
        from mpj.cli.mpjdaemon import main

        return main([*first, *sys.argv[1:]])

    _run("mpjdaemon", command)


def mpjctl() -> "NoReturn":
    def command() -> int:
        if not {"warm", "top"}.intersection(sys.argv) and "_MPJCTL_COMPLETE" not in os.environ:
            _try_warm("mpjctl", [])
        from mpj.cli.mpjctl import main

        return main(sys.argv[1:])

    _run("mpjctl", command)


def mpjboot() -> "NoReturn":
    mpjdaemon("boot")


def mpjhalt() -> "NoReturn":
    mpjdaemon("halt")


def _try_warm(name: str, flags: list[str]) -> str | None:
    """Exits, if the command is run warm. Otherwise it returns why not, or None if nobody asked for that."""
    if "MPJ_WARM" not in os.environ and not any(word.endswith("-warm") for word in flags):
        return None
    from mpj.warm import choice, client

    try:
        if choice.wanted(flags):
            os._exit(client.run(name, sys.argv[1:]))
    except client.Unusable as why:
        return str(why)
    return None


def _run(name: str, command: "Callable[[], int]") -> "NoReturn":
    # Until a job has started there is nothing to clean up, or a shepherd to do it.
    _signal.signal(_signal.SIGINT, lambda *_: os._exit(130))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed stream's number must not go to a socket
        os.set_inheritable(fd, True)
    os.close(fd)

    os._exit(guarded(name, command))  # tearing the interpreter down would add a tenth to a short job


if __name__ == "__main__":
    mpjdaemon()
