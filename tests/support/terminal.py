"""An interactive shell on a pty."""

import contextlib
import os
import shlex


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, sandbox):
        ours, theirs = os.openpty()
        self.screen = open(ours, "r+b", buffering=0)  # noqa: SIM115
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": False}
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        self.shell = sandbox.spawn(*shell, env={"PS1": "ready> ", "HISTFILE": "", "TERM": "xterm"}, **streams)
        os.close(theirs)
        self.mpjrun = shlex.join(["mpjrun", *map(str, sandbox.flags)])
        self.expect("ready> ")

    def __exit__(self, *_):
        self.screen.close()

    def type(self, text):
        self.shell.seen = b""
        self.screen.write(text.encode())

    def expect(self, pattern, count=1):
        return self.shell.read_until(pattern, count, self.screen)
