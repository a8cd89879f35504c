"""Turning a child of the keeper into a rank: by exec, or by making it look like a fresh interpreter."""

from __future__ import annotations

import errno
import os
import signal
import sys

from . import linux, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable, Mapping, NoReturn

    from .scan import Import


def prepare(commands: list[wire.Command], preload: list[str]) -> tuple[str, list[Import]]:
    """Import what the forked ranks will share, or decide against forking. Says which, and what was imported."""
    forked = [command for command in commands if command.fork]
    if not forked:
        return "each rank is a fresh process", []
    from . import preloading

    if preloading.warm:  # a template has the job's variables, apart from those that change each time
        os.environ.update(forked[0].env)
        os.chdir(forked[0].wdir)
    try:
        imports, loaded = preloading.preload([command.program for command in forked], preload)
    except preloading.Doubt as doubt:
        if preloading.warm:
            os._exit(1)  # the shepherd tries another keeper
        for command in forked:
            command.fork = False
        return f"each rank is a fresh interpreter, because {doubt}", []
    return f"ranks are forked after importing {', '.join(loaded) or 'nothing'}", imports


def become_rank(
    command: wire.Command, fds: list[int], env: dict[str, str | None], cpus: list[int], mask: Iterable[int]
) -> list[str]:
    """Returns, with the program to run, only if the rank is a forked one."""
    *standard, notes, pmi = fds
    try:
        for number, fd in enumerate(standard):
            os.dup2(fd, number)
            os.close(fd)
        os.set_inheritable(notes, True)
        os.set_inheritable(pmi, True)
        env = {"PMI_FD": str(pmi), **env, wire.NOTES: wire.identify(notes, 1, 2)}
        if cpus:
            linux.bind(cpus)
        if not command.fork:
            _execute(command, wire.merged(command.env, env), mask)
    except OSError as error:
        status = 127 if error.errno == errno.ENOENT else 126
        wire.send(notes, "failing", "unstartable", status, f"{command.argv[0]}: {error.strerror}", b"", False)
        os._exit(status)
    from . import leaving

    leaving.prepare()
    wire.merged(os.environ, env)
    _renew_stdin()
    _renew_secrets()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return command.program


def _execute(command: wire.Command, env: Mapping[str, str], mask: Iterable[int]) -> NoReturn:
    os.chdir(command.wdir)
    for signum in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):  # Python's own settings
        signal.signal(signum, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    os.execve(command.executable, command.argv, env)


def _renew_stdin() -> None:
    """The keeper's object remembers whether its own input could seek, and where it stood."""
    old = sys.stdin
    new = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    new.buffer.raw.name = "<stdin>"  # type: ignore[attr-defined]
    sys.stdin = sys.__stdin__ = new  # type: ignore[misc]


def _renew_secrets() -> None:
    """What a fresh interpreter would have drawn at random. The `random` module reseeds itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
