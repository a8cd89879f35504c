"""Handing MPICH this node's hardware topology, as Hydra does, so that its ranks need not each discover it.

Discovery reads every PCI device, which is a third of MPI_Init on a small machine. The program's own hwloc exports the
result, in a process of its own. It is kept in the user's cache, with a first line that says what it depends on.
"""

import contextlib
import os
import subprocess
import sys
import zlib

from mpj.daemon.pmi.pmi_server import MAX_VALUE
from mpj.host import linux

PMI_KEY = b"PMI_hwloc_xmlfile"
_HWLOC_2 = b"/libhwloc.so.15"
_EXPORTER = os.path.join(os.path.dirname(__file__), "topology_export.py")
_EXPORT_SECONDS = 5
# The kernel counts each device, CPU and bank of memory that comes or goes in uevent_seqnum.
_STATE_FILES = ("/sys/kernel/uevent_seqnum", "/proc/self/cpuset")


def write_for(pid: int, env: dict[str, str], path: str) -> bool:
    """Write to `path` the topology XML that rank `pid` would discover. False if the rank must discover it itself."""
    if any(name.startswith("HWLOC_") for name in env) or not _fits_pmi(path):
        return False
    try:
        if xml := (library := _hwloc_of(pid)) and _cached_or_exported(library, env):
            with open(path, "wb") as file:
                file.write(xml)
    except OSError:
        return False
    return bool(xml)


def _fits_pmi(value: str) -> bool:
    return len(value) < MAX_VALUE and value.isascii() and value.isprintable() and set(value).isdisjoint(" =\\")


def _hwloc_of(pid: int) -> str | None:
    """The libhwloc that a rank has loaded. It waits meanwhile, so its many mappings are searched and not parsed."""
    with open(f"/proc/{pid}/maps", "rb") as maps:
        before, name, after = maps.read().partition(_HWLOC_2)
    line = before.rpartition(b"\n")[2] + name + after.partition(b"\n")[0]
    return os.fsdecode(line[line.find(b"/") :]) if name else None


def _cached_or_exported(library: str, env: dict[str, str]) -> bytes:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = os.path.join(home, "mpj", "topology", f"{os.uname().nodename}-{zlib.crc32(os.fsencode(library)):x}")
    state = _state(library, env)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.readline() == state and _is_whole(xml := file.read()):
            return xml
    if not _is_whole(xml := _export(library, env)):
        return b""
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with open(path, "xb") as file:  # of two jobs that write at once, each has a file of its own or none
            file.write(state + xml)
    return xml


def _state(library: str, env: dict[str, str]) -> bytes:
    facts: list[object] = [library, os.stat(library).st_ctime_ns, linux.machine_identity(), linux.allowed_cpus()]
    facts += sorted(item for item in env.items() if item[0].endswith("_VISIBLE_DEVICES"))
    for path in filter(os.path.exists, _STATE_FILES):
        with open(path, "rb") as file:
            facts.append(file.read())
    return f"{facts!a}\n".encode()


def _is_whole(xml: bytes) -> bool:
    return xml.rstrip().endswith(b"</topology>")


def _export(library: str, env: dict[str, str]) -> bytes:
    command = [sys.executable, "-I", "-S", _EXPORTER, library]
    try:
        return subprocess.run(command, env=env, input=b"", capture_output=True, timeout=_EXPORT_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return b""
