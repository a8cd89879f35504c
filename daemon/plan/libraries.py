"""Find out with `ldd` which MPI library a program is linked with and, for Open MPI, which libpmix that uses."""

import contextlib
import os
import re
import subprocess
from typing import NamedTuple

from mpj.core.errors import BROKEN, UserError
from mpj.daemon.plan.programs import Program

_PMIX = "libpmix.so.2"
_COMPONENTS = "openmpi*/**/mca_pmix_*.so"
_MAX_WORDS = 16  # of a wrapper's command line
_SMALL = 256 << 10
_OPEN_MPI = r"libopen-pal|libmpi\.so\.[2-9]0"
_ANY_MPI = r"/libmpi(ch|_\w+)?\.so"
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish"}


class Installation(NamedTuple):
    """An installation of Open MPI."""

    configured: set[str]  # MCA parameters that the site's or the user's file sets; a variable would override them
    moved_to: str | None  # its prefix, if it is from a wheel and must be told where its files are


def of_program(program: Program, env: dict[str, str], wdir: str) -> list[str]:
    """The program's libraries if MPI is among them, else none. Arguments count too, for wrappers such as `nice`."""
    for word in [program.executable, *program.argv[1:_MAX_WORDS]]:
        libraries = _linked(os.path.join(wdir, word), env)
        if need_pmix(libraries) or any(re.search(_ANY_MPI, path) for path in libraries):
            return libraries
    return []


def are_open_mpi(libraries: list[str]) -> bool:
    return any(re.search(_OPEN_MPI, path) for path in libraries)


def need_pmix(libraries: list[str]) -> bool:
    return are_open_mpi(libraries) or any(map(_is_pmix, libraries))


def is_script(program: Program) -> bool:
    """Whether it is a script or runs a shell, and so may start an MPI program that we cannot see."""
    if not _SHELLS.isdisjoint(map(os.path.basename, program.argv[:_MAX_WORDS])):
        return True
    with contextlib.suppress(OSError), open(program.executable, "rb") as file:
        return file.read(2) == b"#!"
    return False


def of_open_mpi_in(folder: str, env: dict[str, str]) -> list[str]:
    return _linked(os.path.join(folder, "ompi_info"), env)


def nearest_open_mpi(python: str, env: dict[str, str]) -> list[str]:
    """Guess the libraries of a wrapped program: the Open MPI on its PATH, else beside its Python, else the system's."""
    folders = [*env.get("PATH", "").split(":"), os.path.dirname(python)]
    tool = next(filter(os.path.isfile, (os.path.join(folder, "ompi_info") for folder in folders)), "")
    return _linked(tool, env) or [_PMIX]


def libpmix(libraries: list[str]) -> str:
    """The path of the PMIx library to load.

    Open MPI 5 is linked with it. Open MPI 4 has a component that is either linked with it, or has it built in.
    """
    from pathlib import Path  # slow to import, and only Open MPI needs it

    ours = [Path(path) for path in libraries if os.path.basename(path).startswith(("libmpi.", "libopen-pal"))]
    if found := next(filter(_is_pmix, libraries), None):
        return found
    components = sorted({str(file) for path in ours for file in path.resolve().parent.glob(_COMPONENTS)})
    linked = (path for file in components for path in _linked(file, {}) if _is_pmix(path))
    if found := next(linked, None) or next((file for file in components if "mca_pmix_pmix3x" in file), None):
        return found
    name = next(iter(ours), "its MPI library")
    raise UserError(f"{name} is an Open MPI with no PMIx of version 3 or later; only its mpirun can start it", BROKEN)


def installation(libraries: tuple[str, ...]) -> Installation:
    from pathlib import Path

    mpi = next((Path(path) for path in libraries if os.path.basename(path).startswith("libmpi.")), Path("/usr/lib/mpi"))
    prefix = mpi.resolve().parent.parent
    etc = Path("/etc/openmpi") if prefix.is_relative_to("/usr/lib") or prefix == Path("/usr") else prefix / "etc"
    files = [Path.home() / ".openmpi/mca-params.conf", etc / "openmpi-mca-params.conf"]
    text = "\n".join(file.read_text(errors="replace") for file in files if os.access(file, os.R_OK))
    movable = any(prefix.glob("lib/python*/*-packages/openmpi-*.dist-info"))
    return Installation(set(re.findall(r"(?m)^\s*(\w+)\s*=", text)), str(prefix) if movable else None)


def _is_pmix(path: str) -> bool:
    return os.path.basename(path).startswith("libpmix")


def _needs_only_libc(content: bytes) -> bool:
    """A quick test that spares us `ldd`, which takes longer than all the rest of a trivial job."""
    names = set(re.findall(rb"lib([\w+.-]{1,99}?)\.so", content)) if len(content) < _SMALL else {b"more"}
    return names <= {b"c", b"m", b"dl", b"rt", b"pthread"}


def _linked(path: str, env: dict[str, str]) -> list[str]:
    try:
        if not (os.path.isfile(path) and (os.access(path, os.X_OK) or path.endswith(".so"))):
            return []
        with open(path, "rb") as file:
            if file.read(4) != b"\x7fELF" or _needs_only_libc(file.read(_SMALL)):
                return []
        search = {"PATH": os.defpath, "LD_LIBRARY_PATH": env.get("LD_LIBRARY_PATH", "")}
        listing = subprocess.run(["ldd", path], env=search, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return []
    return re.findall(r"=> (/.*) \(0x", os.fsdecode(listing))
