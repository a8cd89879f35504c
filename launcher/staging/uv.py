"""Run uv: to install for a platform that need not be this machine's, and to export a lock."""

import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping

from mpj.core import disk
from mpj.core.environment import Platform
from mpj.core.errors import BROKEN, USAGE, UserError
from mpj.host import linux

_NOT_THE_INPUT = r"Request failed|Failed to fetch|Network connectivity is disabled|os error"
_GLIBCS = (17, 28, *range(31, 41))  # the minor versions that --python-platform knows


def find(environ: Mapping[str, str]) -> str:
    """The uv that was installed with mpjrun, or else the user's."""
    if path := shutil.which("uv", path=f"{os.path.dirname(sys.executable)}:{environ.get('PATH', '')}"):
        return path
    raise UserError(f"--install needs uv: put it on PATH, or run `{sys.executable} -m pip install uv`")


def platform_flags(platform: Platform) -> list[str]:
    """The flags that make uv choose wheels for another machine."""
    minor = int(platform.glibc.split(".")[1]) if platform.glibc else None
    known = max((each for each in _GLIBCS if minor and each <= minor), default=None)
    if platform.variant != "cpython" or platform.machine not in ("x86_64", "aarch64") or (minor and not known):
        raise UserError(f"from another kind of machine, uv cannot choose wheels for {platform.variant}, {platform}")
    system = f"manylinux_2_{known}" if known else "unknown-linux-musl"
    return [f"--python-platform={platform.machine}-{system}"]


def export(words: list[str], environ: Mapping[str, str], cwd: str) -> str:
    """A script's or a project's lock as a pylock.toml. Like `uv run`, this brings a stale lock up to date."""
    command = [find(environ), "export", "--color=never", "--no-progress", "--format=pylock.toml", *words]
    with disk.writing_temporary(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
        env = {**environ, "TMPDIR": folder}  # where uv leaves a lock file
        result = subprocess.run(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    _check(result.returncode, result.stderr)
    return result.stdout.decode(errors="replace")


def install(
    words: list[str],
    overrides: str | None,
    environ: Mapping[str, str],
    cwd: str,
    show: Callable[[str], None],
    stop: threading.Event,
) -> list[str]:
    """Returns the names of the packages that uv says it has installed. A lock takes None for `overrides`.

    Raises UserError with uv's reason, whose status is USAGE if the requirements cannot be met.
    """
    command = [find(environ), "pip", "install", "--color=never", "--no-progress", "--link-mode=copy", *words]
    if overrides is None:
        environ = {name: value for name, value in environ.items() if name not in ("UV_OVERRIDE", "UV_CONSTRAINT")}
    else:  # on stdin, since uv splits this flag's value at spaces. The flag hides the variable
        command += [f"--override={name}" for name in ["/dev/stdin", *environ.get("UV_OVERRIDE", "").split()]]
    with (
        linux.file_in_memory((overrides or "").encode())[0] as stdin,
        subprocess.Popen(
            command,
            env=environ,
            cwd=cwd,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=lambda: linux.signal_when_orphaned(signal.SIGKILL),
        ) as process,
    ):
        assert process.stderr
        printed = b""
        while not stop.is_set():
            if select.select([process.stderr], [], [], 0.05)[0]:
                if not (data := os.read(process.stderr.fileno(), 1 << 16)):
                    break
                printed += data
                for step in re.findall(rb"(?m)^\s*((?:Downloading|Building) .*)", data):
                    show(os.fsdecode(step[:1].lower() + step[1:]))
        else:
            os.killpg(process.pid, signal.SIGKILL)  # with any build that it has started
            raise InterruptedError
    _check(process.returncode, printed)
    return re.findall(r"(?m)^ [+~] ([\w.-]+)(?:==| @ )", printed.decode(errors="replace"))


def _check(status: int, printed: bytes) -> None:
    if status:
        why = _reason(printed.decode(errors="replace")) or f"uv ended with status {status}"
        raise UserError(why, BROKEN if status < 0 or re.search(_NOT_THE_INPUT, why) else USAGE)


def _reason(printed: str) -> str:
    """uv's error as one line. It draws a chain of causes, in a way that differs between its releases."""
    text = re.split(r"(?m)^\s*(?:error:|\u00d7)", printed, maxsplit=1)[-1]
    text = re.sub(r"(?m):?\s*^\s*(cause:|Caused by:|[\u2570\u251c]\u2500\u25b6)", ":", text)
    text = " ".join(text.replace("\u2502", " ").split()).removeprefix("No solution found when resolving dependencies: ")
    return text if len(text) < 1500 else f"{text[:500]} [...] {text[-900:]}"
