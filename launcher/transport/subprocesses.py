"""The commands that a launcher starts and answers for: ssh, srun, and its own modules."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time

from mpj.core.errors import BROKEN, UserError, reason
from mpj.host import linux


def own_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def over_ssh(module: str, host: str, user: str | None, program: str | None) -> list[str]:
    """Nothing of the user's job is on this line, and a host or user that could be an option has been refused."""
    # ssh runs with no terminal, where it could not ask for a password.
    options = ["-x", "-T", "-o", "BatchMode=yes"] if os.path.basename(program or "ssh") == "ssh" else []
    return [program or "ssh", *options, f"{user}@{host}" if user else host, shlex.join(["exec", *own_command(module)])]


def over_qrsh(module: str, host: str) -> list[str]:
    """As a task of the Grid Engine job that we are in, which accounts for it."""
    return ["qrsh", "-inherit", "-V", host, shlex.join(own_command(module))]


class Child:
    """A command out of the terminal's reach, whose stderr is kept to explain its end."""

    def __init__(
        self,
        argv: list[str],
        stdin: int | dict[str, object] | None,
        stdout: int,
        keep: int | None = None,
        env: dict[str, str] | None = None,
        outlives_us: bool = False,
    ) -> None:
        """`stdin` may be an order, which it reads as JSON, and `keep` is a descriptor that it inherits.

        Unless it `outlives_us`, it ends when we do, however that is.
        """
        self._said = linux.file_in_memory(b"")[0]
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if isinstance(stdin, dict) else stdin,
                stdout=stdout,
                stderr=self._said,
                pass_fds=[keep] if keep else [],
                env=env,
                start_new_session=True,
                preexec_fn=None if outlives_us else lambda: linux.signal_when_orphaned(signal.SIGTERM),
            )
        except OSError as error:
            self._said.close()
            raise UserError(f"cannot run {argv[0]}: {reason(error)}", BROKEN) from None
        if self._process.stdin:
            with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
                pipe.write(json.dumps(stdin).encode())

    def wait(self, seconds: float) -> int | None:
        try:
            return self._process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            return None

    def last_words(self) -> str:
        self.wait(0.5)
        size = os.fstat(self._said.fileno()).st_size
        lines = os.fsdecode(os.pread(self._said.fileno(), 2000, max(size - 2000, 0))).strip().splitlines()
        text = lines[-1] if lines else ""
        if self._process.returncode == 127 or "No module named 'mpj" in text:
            return f"it needs mpjrun installed for {sys.executable}, as here ({text})"
        return text

    def end(self, deadline: float) -> None:
        """Let it finish until `deadline` on the monotonic clock, then end it."""
        self._process.send_signal(signal.SIGCONT)
        if self.wait(deadline - time.monotonic()) is None:
            self._process.terminate()
            if self.wait(5) is None:
                self._process.kill()
                self._process.wait()
        self._said.close()
