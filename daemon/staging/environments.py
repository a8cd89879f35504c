"""Make a job's environment on a node: a venv with a copy of some cached packages.

It is a layer over the node's interpreter, whose own packages come after its own on sys.path. So the node's mpi4py is
used where it is, and nothing of the node's is changed.
"""

import hashlib
import os
import shlex
import subprocess
import threading
from pathlib import Path

from mpj.core.environment import Interpreter
from mpj.core.errors import BROKEN, UserError
from mpj.core.spec import Payload
from mpj.daemon.staging import private_copies
from mpj.daemon.staging.cache import Cache, Manifest

PLAIN_SHEBANG = b"#!python\n"  # a command in a cached package has this, as in a wheel
_FORMAT = 2
_MAX_SHEBANG = 127


def digest_of(cache: Cache, base: Interpreter, packages: list[Payload]) -> str:
    """Names an environment's content. Commands hold their own path, so a cache that has been moved makes new ones."""
    digests = sorted(package.digest for package in packages)
    content = _FORMAT, str(cache.folder.resolve()), base.base, base.platform.python, base.sites, digests
    return hashlib.sha256(ascii(content).encode()).hexdigest()


def build(folder: Path, final: Path, base: Interpreter, packages: list[Path], stop: threading.Event) -> Manifest:
    """Fill `folder`, which will be renamed to `final`, from these entries of the cache."""
    size = 0
    for package in packages:
        for part, target in [("packages", folder / base.packages), ("prefix", folder)]:
            size += private_copies.copy_tree(package, f"site/{part}", target, stop)
    for part in ("bin", base.packages):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for command in (folder / "bin").iterdir():
        _point_at(final / "bin/python", command)
    for name in ("python", "python3", "python" + base.platform.python.rpartition(".")[0]):
        (folder / "bin" / name).unlink(missing_ok=True)
        (folder / "bin" / name).symlink_to(base.base)
    settings = f"home = {os.path.dirname(base.base)}\ninclude-system-site-packages = false\n"
    (folder / "pyvenv.cfg").write_bytes(os.fsencode(f"{settings}version = {base.platform.python}\n"))
    # Such files are read in the order of their names, and this one must come last.
    layers = "".join(f"import site; site.addsitedir({site!a})\n" for site in base.sites)
    (folder / base.packages / "~mpjrun-base.pth").write_text(layers)
    return Manifest(size)


def check(prefix: Path, base: Interpreter, packages: list[Payload]) -> None:
    """Refuse an environment that lacks a package that was resolved, since the node's own would be imported."""
    for package in packages:
        if not (prefix / base.packages / f"{package.name.replace('==', '-', 1)}.dist-info/METADATA").is_file():
            raise UserError(f"the job's environment lacks {package.name}; remove {prefix.parent} and try again", BROKEN)
    if ":" in str(prefix):
        raise UserError(
            f"{prefix.parent} cannot be on PATH, since it has a colon; set XDG_CACHE_HOME to another folder"
        )


def compile_bytecode(folder: Path, base: Interpreter, stop: threading.Event) -> None:
    """For jobs that write none themselves, and would compile each module on each run."""
    command = [base.base, "-I", "-m", "compileall", "-qq", "-x", "/tests/", str(folder / base.packages)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if stop.wait(0.02):
                process.kill()


def variables(prefix: Path, base: Interpreter, path: str) -> dict[str, str]:
    """What activates the environment. `path` is the PATH that the ranks would have without it."""
    own_commands = [folder] if (folder := os.path.dirname(base.path)) not in ("/bin", "/usr/bin") else []
    env = {"VIRTUAL_ENV": str(prefix), "PATH": ":".join([f"{prefix}/bin", *own_commands, path])}
    if base.library and not any(prefix.glob("lib/libmpi.so*")):  # mpi4py would not look in the base's prefix
        env["MPI4PY_LIBMPI"] = base.library
    return env


def _point_at(python: Path, command: Path) -> None:
    if command.is_file():
        with command.open("rb") as file:
            body = file.read() if file.read(len(PLAIN_SHEBANG)) == PLAIN_SHEBANG else None
        if body is not None:
            line = f"#!{python}\n"
            if len(os.fsencode(line)) > _MAX_SHEBANG or " " in line:  # a line that is both sh and Python
                line = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
            command.unlink()
            command.write_bytes(os.fsencode(line) + body)
            command.chmod(0o755)
