"""Sparing UCX, which MPICH and Open MPI both load, its memory hooks on a node that has no use for them.

As it is loaded, UCX patches mmap and its kin, and spins for 5 ms on each of them. The hooks serve only to cache the
registration of memory with a network card, a GPU or a kernel module.
"""

import contextlib
import os

from mpj.rank import linux
from mpj.rank.mpi_settings import NO_MEMORY_HOOKS, wants_memory_hooks

# NVIDIA, NVIDIA under WSL and on Tegra, AMD, Intel, other accelerators, Cray, and two modules for shared memory.
_DEVICES = ("nvidiactl", "dxg", "nvmap", "kfd", "dri/renderD128", "accel", "kgni0", "xpmem", "knem")


def variables(env: dict[str, str], wdir: str, python: str) -> dict[str, str]:
    """None if the user or the site has chosen about the hooks, or has a file that chooses UCX's transports."""
    if _registers_memory() or wants_memory_hooks(env):
        return {}
    beside_python = os.path.join(os.path.dirname(os.path.dirname(python)), "etc/ucx")
    folders = {"/etc/ucx", beside_python, env.get("HOME", wdir), env.get("UCX_CONFIG_DIR", wdir), wdir}
    configured = [name for folder in folders for name in _names_in(os.path.join(wdir, folder, "ucx.conf"))]
    return {} if wants_memory_hooks(configured) or "UCX_TLS" in configured else NO_MEMORY_HOOKS


def _registers_memory() -> bool:
    return linux.has_fabric() or bool(linux.gpu_count()) or any(os.path.exists(f"/dev/{name}") for name in _DEVICES)


def _names_in(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return [line.partition("=")[0].strip() for line in file]
    return []
