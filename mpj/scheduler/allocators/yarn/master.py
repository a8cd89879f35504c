"""Build ApplicationMaster.java against the site's Hadoop, run it, and exchange lines with it.

A line is a verb and its words, each URL-encoded, with spaces between. Memory is in MiB. Hadoop's logging may go to the
same output, so the master's lines start with `mpj`.

    To it                           From it
    submit NAME QUEUE               starting ADDRESS, submitting APPLICATION,
                                    registered QUEUE MOST_MEMORY MOST_CORES COUNTED_RESOURCES
    survey                          node HOST MEMORY CORES USED_MEMORY USED_CORES, queue MEMORY CORES, surveyed
    avoid HOST...
    ask NUMBER MEMORY CORES         headroom MEMORY, granted CONTAINER NUMBER HOST MEMORY
    withdraw                        (every request)
    start CONTAINER COMMAND SECRET  unstartable CONTAINER WHY, completed CONTAINER STATUS DIAGNOSTICS
    release CONTAINER
    hurry
    adopt APPLICATION               (only to finish it)
    finish STATUS DIAGNOSTICS       ended STATE DIAGNOSTICS, if the application has ended without that

When its input ends, it finishes the application as KILLED. So none is left, however mpjrun ends.
"""

import contextlib
import glob
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote_plus, unquote_plus

import platformdirs

from mpj.core import disk
from mpj.core.errors import BROKEN, UserError, reason
from mpj.launcher.transport import subprocesses

_SOURCE = Path(__file__).with_name("ApplicationMaster.java")
_FORMAT = 1
# A small, short-lived JVM that leaves no file in /tmp. YARN_CLIENT_OPTS follows these, and wins.
_JVM = ("-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_FINISH_SECONDS = 20  # more than the master gives itself


class Master:
    def __init__(self, command: list[str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocesses.Child(command, theirs.fileno(), theirs.fileno(), outlives_us=True)
        self._unread = b""
        self.has_gone = False

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, *words: object) -> None:
        with contextlib.suppress(OSError):  # `receive` finds that it has gone
            self._socket.sendall(" ".join(quote_plus(str(word), errors="replace") for word in words).encode() + b"\n")

    def receive(self) -> list[list[str]]:
        """The lines that have come. This does not block."""
        with contextlib.suppress(BlockingIOError):
            try:
                while data := self._socket.recv(1 << 16, socket.MSG_DONTWAIT):
                    self._unread += data
            except ConnectionError:
                pass
            self.has_gone = True
        *lines, self._unread = self._unread.split(b"\n")
        return [list(map(unquote_plus, line.decode().split(" ")[1:])) for line in lines if line.startswith(b"mpj ")]

    def last_error_line(self) -> str:
        return self._child.last_error_line()

    def finish(self, status: str, diagnostics: str) -> bool:
        """End the application and the master. True if YARN has confirmed it."""
        self.send("finish", status, diagnostics)
        confirmed = self._child.wait(_FINISH_SECONDS) == 0
        self._child.end(time.monotonic())
        self._socket.close()
        return confirmed


def command() -> list[str]:
    """The command that runs the master, which is compiled on first use with each set of Hadoop's jars."""
    classpath = _classpath()
    java = _jdk_tool("java")
    jars = sorted(jar for entry in classpath if entry.endswith("*") for jar in glob.glob(f"{glob.escape(entry[:-1])}*"))
    identity = "\n".join([os.path.realpath(java), *classpath, *jars])
    digest = hashlib.sha256(_SOURCE.read_bytes() + os.fsencode(identity)).hexdigest()[:32]
    built = platformdirs.user_cache_path("mpj") / f"yarn-{_FORMAT}" / digest
    if not built.is_dir():
        _compile(":".join(classpath), built)
    options = os.environ.get("YARN_CLIENT_OPTS", "").split()
    return [java, *_JVM, *options, "-cp", ":".join([str(built), *classpath]), _SOURCE.stem]


def _classpath() -> list[str]:
    """HADOOP_CONF_DIR, and then what `yarn classpath` prints."""
    folder = os.environ.get("HADOOP_CONF_DIR", "")
    if folder and not os.path.isfile(os.path.join(folder, "yarn-site.xml")):
        raise UserError(f"HADOOP_CONF_DIR is {folder}, which has no yarn-site.xml")
    homes = [
        os.path.join(os.environ[name], "bin") for name in ("HADOOP_YARN_HOME", "HADOOP_HOME") if name in os.environ
    ]
    if not (yarn := shutil.which("yarn", path=":".join([*homes, *os.get_exec_path()]))):
        raise UserError("there is no `yarn` command; put Hadoop's bin folder on PATH, or set HADOOP_HOME", BROKEN)
    asked = _run([yarn, "classpath"])
    if asked.returncode or not (lines := asked.stdout.strip().splitlines()):
        said = "".join((asked.stdout + asked.stderr).strip().splitlines()[-1:])
        raise UserError(f"`{yarn} classpath` failed, so it may not be Hadoop's `yarn`: {said}", BROKEN)
    return [folder, *lines[-1].split(":")] if folder else lines[-1].split(":")


def _jdk_tool(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    if not (found := shutil.which(name, path=os.path.join(home, "bin") if home else None)):
        where = f"in JAVA_HOME, {home}" if home else "on PATH"
        raise UserError(f"YARN needs a JDK here, and there is no {name} {where}; set JAVA_HOME to one", BROKEN)
    return found


def _compile(classpath: str, built: Path) -> None:
    with disk.writing(built.parent):
        built.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            os.mkdir(draft := os.path.join(folder, "classes"))
            options = [*(f"-J{option}" for option in _JVM[1:]), "-proc:none", "-nowarn", "-cp", classpath, "-d", draft]
            if (done := _run([_jdk_tool("javac"), *options, str(_SOURCE)])).returncode:
                first = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
                needs = "it needs Hadoop 3, and a JDK that is no older than Hadoop's"
                raise UserError(f"cannot compile against `yarn classpath`; {needs}: {first}", BROKEN)
            with contextlib.suppress(OSError):  # another job has built it meanwhile
                os.rename(draft, built)


def _run(words: list[str]) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {reason(error)}", BROKEN) from None
