"""The keeper: the parent of a job's ranks on one node, and the fork server of its Python ranks.

It starts and signals ranks as the shepherd says, and reports how they end. If the shepherd goes, it ends
the job alone.
"""

from __future__ import annotations

import _socket
import os
import select
import signal

from . import birth, linux, sweep, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HANDLED = (signal.SIGCHLD, signal.SIGTERM)


def serve(fd: int) -> list[str]:
    """Keep one job, then exit. Returns only in a forked rank, with the program that it is to run."""
    linux.adopt_orphans()
    linux.signal_when_orphaned(signal.SIGTERM)
    keeper = _Keeper(fd)
    try:
        program = keeper.run()
    except (EOFError, ConnectionError):
        program = None
    if program is None:
        keeper.clean_up()
        _wake_parent()
        os._exit(0)
    return program


class _Keeper:
    def __init__(self, fd: int) -> None:
        self._socket = _socket.socket(fileno=fd)
        os.set_inheritable(fd, False)
        self._private: list[int] = []
        self._commands: dict[object, wire.Command] = {}
        self._ranks: dict[int, tuple[int, wire.Command]] = {}
        self._scratch = ""
        self._kvs_names: list[str] = []

    def run(self) -> list[str] | None:
        (_, commands, preload, umask, self._scratch, kvs_name), self._private = wire.receive(self._socket)
        lifeline = self._private[0]
        self._learn(commands, kvs_name)
        os.umask(umask)
        how, imports = birth.prepare(list(self._commands.values()), preload)

        woken, wake = os.pipe()
        self._private += [woken, wake]
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for signum in _HANDLED:
            signal.signal(signum, lambda *_: None)
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        poller.register(woken, select.POLLIN)
        poller.register(lifeline, select.POLLRDHUP)
        self._say("ready", how, imports)

        finishing = False
        while self._reap() or not finishing:
            for ready, _ in poller.poll():
                if ready == woken:
                    if signal.SIGTERM in os.read(woken, 4096):
                        return None
                    continue
                if ready == lifeline:
                    poller.unregister(lifeline)
                    _wake_parent()
                    continue
                (verb, *details), fds = wire.receive(self._socket)
                if verb == "signal":
                    self._signal(*details)
                elif verb == "commands":
                    self._learn(*details)
                elif verb == "finish":
                    finishing = True
                elif program := self._start(fds, *details):
                    return program
        return None

    def clean_up(self) -> None:
        self._ranks.clear()
        sweep.end_job(self._reap, self._scratch, self._kvs_names)

    def _learn(self, commands: dict[object, dict[str, Any]], kvs_name: str) -> None:
        self._commands.update({section: wire.Command(**fields) for section, fields in commands.items()})
        self._kvs_names.append(kvs_name)

    def _say(self, *message: object) -> None:
        try:
            wire.send(self._socket.fileno(), *message)
        except ConnectionError:
            return  # the next read finds that the shepherd has gone

    def _start(
        self, fds: list[int], rank: int, section: object, env: dict[str, str | None], cpus: list[int], args: list[str]
    ) -> list[str] | None:
        command = self._commands[section]
        # A signal must not find the child with the keeper's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_HANDLED, signal.SIGINT))
        try:
            pid = os.fork()
        except OSError as error:
            pid = 0
            self._say("unborn", rank, error.strerror)
        else:
            if pid == 0:
                self._abdicate()
                command.put_first(args)
                return birth.become_rank(command, fds, env, cpus, mask)
            self._ranks[pid] = rank, command
            _make_group(pid)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for fd in fds:
            os.close(fd)
        self._say("started", rank, pid)
        return None

    def _abdicate(self) -> None:
        _make_group(0)
        signal.set_wakeup_fd(-1)
        for signum in _HANDLED:
            signal.signal(signum, signal.SIG_DFL)
        self._socket.close()
        for fd in self._private:
            os.close(fd)

    def _signal(self, signum: int) -> None:
        if signum == signal.SIGKILL:
            sweep.kill(self._reap)
        elif signum == signal.SIGTERM:
            sweep.terminate()
        elif signum in (signal.SIGSTOP, signal.SIGCONT):
            for process in linux.descendants():
                process.send(signum)
        else:
            for pid, (_, command) in self._ranks.items():
                # A user's signal would kill a Python rank's workers, but a wrapper's program needs it.
                alone = command.program and signum != signal.SIGINT
                try:
                    os.kill(pid if alone or os.getpgid(pid) != pid else -pid, signum)
                except OSError:
                    continue

    def _reap(self) -> bool:
        """Report the ranks that have ended. True while any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid in self._ranks:
                used = usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime, os.WCOREDUMP(status)
                self._say("exited", self._ranks.pop(pid)[0], linux.exit_code(status), *used)


def _wake_parent() -> None:
    """If somebody has stopped it, it must still see the job's end."""
    linux.Process(os.getppid()).send(signal.SIGCONT)


def _make_group(pid: int) -> None:
    """Parent and child both do this, so it is done whichever runs first."""
    try:
        os.setpgid(pid, 0)
    except OSError:
        return
