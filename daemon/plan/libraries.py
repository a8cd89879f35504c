"""Find out with `ldd` whether a program is linked with Open MPI, and which libpmix that uses."""

import os
import re
import subprocess
from typing import NamedTuple

from mpj.core.errors import BROKEN, UserError
from mpj.daemon.plan.programs import Program

_PMIX = "libpmix.so.2"
_MAX_WORDS = 16  # of a wrapper's command line
_SMALL = 256 << 10
_OPEN_MPI = r"libopen-pal|libmpi\.so\.[2-9]0"


class Installation(NamedTuple):
    """An installation of Open MPI."""

    configured: set[str]  # MCA parameters that the site's or the user's file sets; a variable would override them
    moved_to: str | None  # its prefix, if it is from a wheel and must be told where its files are


def needing_pmix(program: Program, env: dict[str, str], wdir: str) -> list[str]:
    """The program's libraries if they need PMIx, else none. Arguments count too, for wrappers such as `nice`."""
    for word in [program.executable, *program.argv[1:_MAX_WORDS]]:
        libraries = _linked(os.path.join(wdir, word), env)
        if any(re.search(_OPEN_MPI, path) or _is_pmix(path) for path in libraries):
            return libraries
    return []


def nearest_open_mpi(python: str, env: dict[str, str]) -> list[str]:
    """Guess the libraries of a wrapped program: the Open MPI on its PATH, else beside its Python, else the system's."""
    folders = [*env.get("PATH", "").split(":"), os.path.dirname(python)]
    tool = next(filter(os.path.isfile, (os.path.join(folder, "ompi_info") for folder in folders)), "")
    return _linked(tool, env) or [_PMIX]


def libpmix(libraries: list[str]) -> str:
    """The path of the libpmix to load. Open MPI 5 is linked with it, and Open MPI 4 loads it through a component."""
    from pathlib import Path  # slow to import, and only Open MPI needs it

    ours = [Path(path) for path in libraries if os.path.basename(path).startswith(("libmpi.", "libopen-pal"))]
    components = (file for path in ours for file in path.resolve().parent.glob("openmpi*/**/mca_pmix_*.so"))
    found = next(filter(_is_pmix, libraries), None)
    found = found or next((path for file in components for path in _linked(str(file), {}) if _is_pmix(path)), None)
    if not found:
        name = next(iter(ours), "its MPI library")
        raise UserError(f"{name} is an Open MPI with no libpmix of its own, so only its mpirun can start it", BROKEN)
    return found


def installation(libraries: list[str]) -> Installation:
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
