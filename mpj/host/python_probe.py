"""A script that describes the interpreter that runs it, and the MPI that it has. It prints a NUL, and then JSON.

It runs on nodes that have nothing of ours, so it keeps to the standard library of Python 3.6. It loads no MPI library,
which would take longer than all the rest. `mpj.core.environment.Interpreter` has the fields.
"""

import json
import os
import re
import site
import sys
import sysconfig
from importlib.util import find_spec

_LIBRARIES = ("libmpi.so.12", "libmpi.so.40", "libmpi.so")  # that mpi4py's wheel can load


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _kind(library: str) -> str:
    return "openmpi" if re.search(r"libmpi\w*\.so\.[2-9]0", library) else "mpich"


def _library() -> str:
    """The MPI library that mpi4py's wheel would load, or nothing."""
    places = os.environ.get("MPI4PY_LIBMPI", "").split(":")
    places += [os.path.join(prefix or "/", "lib") for prefix in (sys.exec_prefix, site.USER_BASE, sys.base_exec_prefix)]
    places += os.environ.get("LD_LIBRARY_PATH", "").split(":")
    paths = [os.path.join(place, name).rstrip("/") for place in places if place for name in ("", *_LIBRARIES)]
    paths += map(os.fsdecode, re.findall(rb"\0(/[^\0]*/libmpi\.so(?:\.12|\.40)?)(?=\0)", _read("/etc/ld.so.cache")))
    return next(filter(os.path.isfile, paths), "")


def _mpi() -> "dict[str, str]":
    found = find_spec("mpi4py")
    version = __import__("mpi4py").__version__ if found and found.origin else ""
    folder = os.path.dirname(found.origin or "") if found else ""
    for name in os.listdir(folder) if version else ():
        if re.match(r"MPI\.(cpython|pypy|abi3|so)", name):  # it was built for one library
            linked = re.search(rb"libmpi\w*\.so[.\d]*", _read(os.path.join(folder, name)))
            return {"mpi4py": version, "mpi": _kind(linked.group().decode() if linked else ""), "library": ""}
    library = _library()
    return {"mpi4py": version, "mpi": library and _kind(library + os.path.realpath(library)), "library": library}


def glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    except (OSError, ValueError):
        return ""


def _describe() -> "dict[str, object]":
    mpi = _mpi()
    sites = [*site.getsitepackages(), site.USER_SITE]
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": "/"})
    return {
        "path": sys.executable,
        "base": os.path.realpath(sys.executable),
        "sites": [folder for folder in sys.path if folder in sites],
        "packages": packages.lstrip("/"),
        "library": mpi.pop("library"),
        "platform": dict(
            mpi,
            python="{}.{}.{}".format(*sys.version_info),
            variant=sys.implementation.name + sys.abiflags,
            machine=os.uname().machine,
            glibc=glibc(),
        ),
    }


if __name__ == "__main__":
    print("\0" + json.dumps(_describe()))
