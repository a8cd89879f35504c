"""pdb in any rank of a test, on the terminal of the user's pytest: for `--pdb`, `--trace` and `breakpoint()`.

A rank connects for each stop, and asks for a *place*: a breakpoint's line, or the failure. The first rank to ask for a
place gets it, and others pass over it. Ranks at different places take turns.
"""

import contextlib
import functools
import os
import pdb
import select
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

import pytest

from mpj.api.context import context
from mpj.host import ipc
from mpj.pytest_plugin.channel import Client


class Terminal(contextlib.AbstractContextManager["Terminal"]):
    """In the user's pytest, the far end of the ranks' prompts."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._capture: Any = config.pluginmanager.get_plugin("capturemanager")
        self._owners: dict[str, int] = {}
        self._turn = threading.Lock()
        self._open = False
        self.quit = False

    def __exit__(self, *_: object) -> None:
        if self._open and self._capture:
            self._capture.resume_global_capture()

    def serve(self, connection: socket.socket, rank: int, place: str) -> None:
        with self._turn:
            granted = self._owners.setdefault(place, rank) == rank and not self.quit
            ipc.send(connection, granted)
            while granted:
                match ipc.receive(connection)[0]:
                    case ("write", text):
                        self._write(text)
                    case ("read",):
                        ipc.send(connection, _read_line(connection))
                    case ("quit",):
                        self.quit = True

    def _write(self, text: str) -> None:
        if not self._open:
            self._open = True
            self._config.hook.pytest_enter_pdb(config=self._config, pdb=None)  # pytest-timeout stands down
            if self._capture:
                self._capture.suspend_global_capture(in_=True)
                text = "".join(["\n", *self._capture.read_global_capture(), text])
        print(text, end="", flush=True)


def _read_line(connection: socket.socket) -> str:
    """Read no further than the line's end, since the rest is for a later prompt. Give up if the rank dies."""
    line, peer = b"", connection.fileno()
    while not line.endswith(b"\n") and peer not in select.select([0, peer], [], [])[0]:
        if not (byte := os.read(0, 1)):
            break
        line += byte
    return line.decode(errors="replace")


class _Streams:
    """The debugger's input and output. What it writes between stops is kept for the next one."""

    encoding = "utf-8"

    def __init__(self, header: str) -> None:
        self.connection: Any = None
        self._unsent = header

    def write(self, text: str) -> None:
        self._unsent += text
        if self.connection:
            ipc.send(self.connection, "write", self._unsent)
            self._unsent = ""

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        ipc.send(self.connection, "read")
        return str(ipc.receive(self.connection)[0][0])


class Debugger(pdb.Pdb):
    """In a rank, a pdb that shows `header` at its first stop."""

    def __init__(self, client: Client, place: str, header: str) -> None:
        self._streams = _Streams(header)
        super().__init__(stdin=self._streams, stdout=self._streams, nosigint=True)  # type: ignore[arg-type]
        self._client, self._place = client, place
        self.prompt = f"(Pdb rank {context().rank}) "

    def post_mortem(self, traceback: TracebackType) -> None:
        self.reset()
        self.interaction(None, traceback)

    def interaction(self, frame: FrameType | None, traceback: Any) -> None:
        try:
            connection = self._client.connect("prompt", context().rank, self._place)
        except OSError:
            print(f"mpjrun: no debugger on rank {context().rank}, which is not on pytest's machine", file=sys.stderr)
            return self._pass_over(frame)
        with contextlib.closing(connection):
            if not ipc.receive(connection)[0][0]:
                return self._pass_over(frame)
            notes = sys.modules["_mpj.rank.hooks.notes"]
            notes.send("debugging", True)
            self._streams.connection = connection
            try:
                super().interaction(frame, traceback)
            finally:
                self._streams.connection = None
                notes.send("debugging", False)

    def _pass_over(self, frame: FrameType | None) -> None:
        if frame:
            self.set_continue()

    def get_stack(self, f: FrameType | None, t: TracebackType | None) -> tuple[list[tuple[FrameType, int]], int]:
        """After a failure, begin in the test's own code, and not inside `pytest.fail` or the like."""
        stack, index = super().get_stack(f, t)
        while not f and index and stack[index][0].f_locals.get("__tracebackhide__"):
            index -= 1
        return stack, index

    def do_quit(self, arg: str) -> bool:
        """End the job and the test session."""
        ipc.send(self._streams.connection, "quit")
        self.set_quit()
        return True

    do_q = do_exit = do_quit

    def do_EOF(self, arg: str) -> bool:
        """Go on, as `continue` does."""
        self.message("\nmpjrun: pytest has no more input, so the rank goes on")
        return bool(self.do_continue(""))


def banner(why: str) -> str:
    return f" PDB {why} on rank {context().rank} ".center(79, ">") + "\n"


def traced(test: Callable[..., object], client: Client) -> Callable[..., object]:
    """The test, with a stop at its first line."""

    @functools.wraps(test)
    def run(*args: object, **fixtures: object) -> object:
        return Debugger(client, "trace", banner("runcall")).runcall(functools.partial(test, *args, **fixtures))

    return run


def catch_breakpoints(client: Client) -> None:
    """In a rank, take over `breakpoint()` and both `set_trace` functions, whose own debugger would have no input."""

    def set_trace(*_: object, header: str | None = None, **__: object) -> None:
        frame = sys._getframe(1)
        text = banner("set_trace") + (f"{header}\n" if header else "")
        Debugger(client, f"{frame.f_code.co_filename}:{frame.f_lineno}", text).set_trace(frame)

    pdb.set_trace = pytest.set_trace = set_trace
    sys.breakpointhook = sys.__breakpointhook__ if os.environ.get("PYTHONBREAKPOINT") else set_trace
