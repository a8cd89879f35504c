"""Reaching the user's own running jobs on this machine."""

import time

from mpj.core.errors import BROKEN, UserError
from mpj.core.views import JobView, Order, Reply
from mpj.host import linux
from mpj.net import local, records

_GLANCE_SECONDS = 2
_ANSWER_SECONDS = 15


class Gone(UserError):
    """The job has ended."""


class LocalJob:
    def __init__(self, name: str) -> None:
        self.name = name

    def ask(self, verb: str) -> Reply:
        seconds = {"glance": _GLANCE_SECONDS, "wait": None}.get(verb, _ANSWER_SECONDS)
        try:
            with local.connect(self.name, _ANSWER_SECONDS) as sock, sock.makefile("rb") as replies:
                launcher = linux.Process(linux.peer(sock)[0])
                if launcher.state == "T" and verb != "wait":
                    raise UserError(f"job {self.name} is stopped, as by Ctrl-Z; use `fg` in its terminal", BROKEN)
                sock.settimeout(seconds)
                sock.sendall(records.encode(Order(verb)))
                reply: Reply | None = records.read(replies, Reply)
        except TimeoutError:
            raise UserError(f"job {self.name} does not answer", BROKEN) from None
        except OSError:
            reply = None
        if not reply:
            raise Gone(f"job {self.name} has ended", BROKEN)
        if reply.problem:
            raise UserError(reply.problem)
        return reply

    def view(self, with_stacks: bool = False) -> JobView:
        view = self.ask("stacks" if with_stacks else "show").job
        assert view
        return view

    def steer(self, verb: str) -> None:
        self.ask(verb)

    def wait(self) -> int:
        while not (report := self.ask("wait").report):  # another attempt follows
            deadline = time.monotonic() + _ANSWER_SECONDS
            while self.name not in local.names() and time.monotonic() < deadline:
                time.sleep(0.05)
        return report.status


def running() -> dict[str, JobView]:
    """By the name of each one's socket, oldest first."""
    views = {}
    for name in local.names():
        try:
            view = LocalJob(name).ask("glance").job
        except Gone:
            continue
        except UserError:
            view = None
        views[name] = view or JobView(id=name, state="stopped", command="", size=0, hosts=[], seconds=0, pid=None)
    return dict(sorted(views.items(), key=lambda item: -item[1].seconds))
