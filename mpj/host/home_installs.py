"""The host's side of `mpjboot --install`: keep copies of mpjrun under the user's home.

    ~/.local/share/mpj/
        installs/NAME/      a venv, named by its content. In its hosts/ is a file for each host that may be using it
        pythons/NAME/       the launcher's interpreter, for a host whose own are too old
        hosts/HOST, latest  links to the install that a host uses. Hosts that share a home may differ in platform
        python, bin/        scripts that run this host's install. ~/.local/bin has links to those in bin/

The launcher sends this file to any python3, so it keeps to the standard library of Python 3.6. Then it calls the
functions in `_CALLS`, each with a line of JSON. An answer is a line of JSON after `MARK`, as login scripts print too.
"""

import contextlib
import errno
import fcntl
import glob
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

MARK = b"\0mpj "
FOLDER = ".local/share/mpj"
_ROOT = os.path.join(os.path.expanduser("~"), FOLDER)
_HOST = os.uname().nodename
_SILENCE_SECONDS = 300  # after which a launcher that is sending is taken to be lost
_RUN_SECONDS = 100
_USABLE = "import sys, ssl, ctypes; sys.exit(sys.version_info < (3, 11))"
_PYTHON_PREFIXES = "/usr/local /usr /opt/* ~/*conda* ~/*forge* ~/.pyenv/versions/* ~/.local/share/uv/python/*"
_SCRIPT = """#!/bin/sh
root={root} host=$(uname -n)
install=$root/installs/$(basename "$(readlink "$root/hosts/$host" || readlink "$root/latest")")
true 2>/dev/null >>"$install/hosts/$host"
exec "$install/bin/{command}" "$@"
"""


class Failure(Exception):
    """Its text is for the user."""


def newer_python() -> "str | None":
    """If this process runs from an install that is no longer this host's, the interpreter of the one that is."""
    installs, name = os.path.split(sys.prefix)
    if not installs.endswith(f"/{FOLDER}/installs"):
        return None
    chosen = _target(f"{os.path.dirname(installs)}/hosts/{_HOST}") or name
    return None if chosen == name else f"{installs}/{chosen}/bin/python"


def survey(probe: str, first: "list[str]", version: str) -> "dict[str, object]":
    """Describe the best interpreter that can run mpjrun, or else this one. One of the launcher's `version` is good."""
    names = ["python3", "python", f"python{version}", *(f"python3.{minor}" for minor in range(20, 10, -1))]
    prefixes = [os.path.expanduser(each) for each in _PYTHON_PREFIXES.split()]
    patterns = [f"{prefix}/bin/{name}" for name in (f"python{version}", "python3") for prefix in prefixes]
    found = [*first, *filter(None, map(shutil.which, names))]
    found += [path for pattern in patterns for path in sorted(glob.glob(pattern), reverse=True)]
    others = (path for path in found if not path.startswith(f"{_ROOT}/installs/"))
    python = next((path for path in others if not _run(path, _USABLE)[0]), None)
    status, output, why = _run(python or sys.executable, probe)
    if status:
        raise Failure(f"{python or sys.executable} does not work: {why}")
    return {"root": _ROOT, "usable": bool(python), "probe": output}


def receive(path: str, check: str) -> bool:
    """Get the folder `path` as a tar file, unless it is here. It appears only if its interpreter can run `check`."""
    final = f"{_ROOT}/{path}"
    is_damaged = os.path.isdir(final) and _run(f"{final}/bin/python", check)[0] != 0
    with _locked():
        is_new = is_damaged or not os.path.isdir(final)
        if is_new:
            partial = tempfile.mkdtemp(prefix="partial-", dir=_ROOT)
            try:
                _say(send=True)
                _unpack(f"{partial}/new")
                status, _, why = _run(f"{partial}/new/bin/python", check)
                if status:
                    raise Failure(f"what was sent does not run there: {why}")
                os.makedirs(os.path.dirname(final), exist_ok=True)
                for old, new in [(f"{final}/hosts", "new/hosts"), (final, "damaged")]:
                    with contextlib.suppress(FileNotFoundError):
                        os.rename(old, f"{partial}/{new}")
                os.rename(f"{partial}/new", final)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        os.chdir(final)  # which shows that it is in use, until a daemon does
        os.makedirs("hosts", exist_ok=True)
        open(f"hosts/{_HOST}", "a").close()
    return is_new


def choose(name: str, commands: "list[str]") -> "dict[str, str]":
    """Make an install this host's. Returns the name of the one before, and the folder that has its commands."""
    own_bin = folder = os.path.expanduser("~/.local/bin")
    with _locked():
        for path in ["python", *(f"bin/{command}" for command in commands)]:
            _write_script(f"{_ROOT}/{path}", _SCRIPT.format(root=shlex.quote(_ROOT), command=os.path.basename(path)))
        before = _target(f"{_ROOT}/hosts/{_HOST}")
        if before != name:
            _link(f"installs/{name}", f"{_ROOT}/latest")
            _link(f"../installs/{name}", f"{_ROOT}/hosts/{_HOST}")
        for command in commands:
            with contextlib.suppress(OSError):  # a command that the user has put there stays
                os.makedirs(own_bin, exist_ok=True)
                os.symlink(f"{_ROOT}/bin/{command}", f"{own_bin}/{command}")
            if os.path.realpath(f"{own_bin}/{command}") != os.path.realpath(f"{_ROOT}/bin/{command}"):
                folder = f"{_ROOT}/bin"
    return {"before": before, "commands": folder}


def tidy(wait: bool = True) -> int:
    """Remove the installs that no host uses, and return how many. Each host speaks only for its own processes."""
    removed = 0
    with _locked(wait):
        mentions = _mentions()
        for name in set(_listing(f"{_ROOT}/installs")) - {_target(f"{_ROOT}/hosts/{_HOST}")}:
            folder = f"{_ROOT}/installs/{name}"
            if not _is_in(mentions, name):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{folder}/hosts/{_HOST}")
                if not _listing(f"{folder}/hosts") and name != _target(f"{_ROOT}/latest"):
                    _remove(folder)
                    removed += 1
        mentions += b"".join(_read(f"{_ROOT}/installs/{name}/pyvenv.cfg") for name in _listing(f"{_ROOT}/installs"))
        for name in _listing(f"{_ROOT}/pythons"):
            if not _is_in(mentions, name):
                _remove(f"{_ROOT}/pythons/{name}")
    return removed


def _mentions() -> bytes:
    """The command line and working folder of every process, and the queue, whose waiting jobs name an interpreter."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    # As bytes, since SQLite must not open a database that another host is writing. It erases what it deletes.
    texts = [_read(f"{state}/mpj/queue/{name}") for name in ("queue.db-wal", "queue.db")]
    for process in glob.glob("/proc/[0-9]*"):
        texts.append(_read(f"{process}/cmdline"))
        if texts[-1].startswith(b"rank"):  # its title leaves out the interpreter's folder
            texts.append(_read(f"{process}/maps"))
        with contextlib.suppress(OSError):
            texts.append(os.fsencode(os.readlink(f"{process}/cwd")))
    return b"\0".join(texts)


def _is_in(mentions: bytes, name: str) -> bool:
    """Either half will do, since a database's page may end inside a path."""
    return os.fsencode(f"s/{name[:8]}") in mentions or os.fsencode(f"{name[8:]}/bin") in mentions


@contextlib.contextmanager
def _locked(wait: bool = True) -> "Iterator[None]":
    """Keep out other runs, also on the hosts that share this home. What a killed one has left is removed."""
    os.makedirs(_ROOT, exist_ok=True)
    with open(f"{_ROOT}/lock", "a") as file:
        while True:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                if not wait:
                    raise
                _say()
                time.sleep(0.1)
                continue
            except OSError:  # this file system has no locks
                break
            for partial in glob.glob(f"{glob.escape(_ROOT)}/partial-*"):
                shutil.rmtree(partial, ignore_errors=True)
            break
        yield


class _Upload:
    """A file that the launcher is sending, after a line with its size."""

    def __init__(self) -> None:
        signal.alarm(_SILENCE_SECONDS)
        self.left = int(sys.stdin.buffer.readline() or -1)

    def read(self, size: int) -> bytes:
        signal.alarm(_SILENCE_SECONDS)
        data = sys.stdin.buffer.read(min(size, self.left))
        if self.left and not data:
            sys.exit("the launcher has gone")
        self.left -= len(data)
        return data


def _unpack(folder: str) -> None:
    upload = _Upload()
    with tarfile.open(fileobj=upload, mode="r|gz") as archive:  # type: ignore[call-overload]
        archive.extraction_filter = lambda member, _: member  # a venv links to an interpreter outside it
        archive.extractall(folder)
    upload.read(upload.left)
    signal.alarm(0)


def _run(python: str, code: str) -> "tuple[int, str, str]":
    """The exit status, the output, and the last line of the errors."""
    pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        done = subprocess.run([python, "-c", code], cwd="/", timeout=_RUN_SECONDS, **pipes)
    except OSError as error:
        return 1, "", f"{python}: {error.strerror}"
    except subprocess.TimeoutExpired:
        return 1, "", f"no answer in {_RUN_SECONDS} s"
    why = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
    return done.returncode, os.fsdecode(done.stdout), why or f"status {done.returncode}"


def _write_script(path: str, text: str) -> None:
    if _read(path) != os.fsencode(text):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.{_HOST}", "wb") as file:
            file.write(os.fsencode(text))
        os.chmod(file.name, 0o755)
        os.replace(file.name, path)


def _link(target: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=_ROOT) as folder:
        os.symlink(target, f"{folder}/link")
        os.replace(f"{folder}/link", path)


def _remove(folder: str) -> None:
    """It loses its name first, so that no half of it is ever found."""
    partial = f"{_ROOT}/partial-{os.path.basename(folder)}"
    os.rename(folder, partial)
    shutil.rmtree(partial, ignore_errors=True)


def _target(link: str) -> str:
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else ""


def _listing(folder: str) -> "list[str]":
    return os.listdir(folder) if os.path.isdir(folder) else []


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _say(**answer: object) -> None:
    """With no fields, it says only that we are still here."""
    sys.stdout.buffer.write(MARK + json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


_CALLS: "dict[str, Callable[..., object]]" = {"survey": survey, "receive": receive, "choose": choose, "tidy": tidy}


def _serve() -> None:
    for signum in (signal.SIGHUP, signal.SIGTERM, signal.SIGALRM):
        signal.signal(signum, lambda *_: sys.exit("the launcher has gone"))
    try:
        for line in iter(sys.stdin.buffer.readline, b""):
            name, *arguments = json.loads(line.decode())
            _say(result=_CALLS[name](*arguments))
    except (Failure, tarfile.TarError) as error:
        _say(error=str(error))
    except OSError as error:
        advice = {
            errno.ENOSPC: "; make room there",
            errno.EDQUOT: "; make room there",
            errno.EFBIG: "; see `ulimit -f`",
        }
        _say(error=f"cannot write in {_ROOT}: {error.strerror}{advice.get(error.errno or 0, '')}")
    while sys.stdin.buffer.read(1 << 16):  # a launcher that is still sending would lose the answer
        pass


if __name__ == "__main__":
    _serve()
