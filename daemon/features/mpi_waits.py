"""Find the ranks of a `mpj.World` that do nothing for a second but wait in one MPI call.

MPI spins while it waits, so CPU time cannot tell waiting from work. Such a rank shows three signs together:

- It runs no Python, so it does not answer a ping. One that sleeps, or goes from one MPI call to the next, does.
- Whenever it is looked at, it is in an MPI library, or in the C library on behalf of one.
- It touches little memory, unlike a collective that is moving its data.

A rank that is a thread knows by itself, and says so in its answer. If /proc refuses us, no rank is taken to wait.
"""

import asyncio
import contextlib
import re
import signal
import time
from pathlib import Path

from mpj.daemon.shepherd.rank_connection import RankConnection
from mpj.host import linux
from mpj.rank import protocol

_LOOKS, _BETWEEN_LOOKS = 5, 0.2
_STOP_SECONDS = 0.2  # for a process to be scheduled and stop
_MOVING_KB = 32 << 10
_STACK_BYTES = 1024
_MAPPING = re.compile(r"(?m)^(\w+)-(\w+) ..x. \S+ \S+ \d+ +(?:.*/)?(.*)")
_MPI = re.compile(r"lib(mpi|open-pal|open-rte|pmi|uc[cmpst]|fabric|psm|ibverbs|mlx|event|hcoll)|lib.*-fi\.|mca_")
_SYSTEM = re.compile(r"lib(c|pthread|rt)[.-]|ld-|\[vdso\]")


async def find(connections: dict[int, RankConnection]) -> list[int]:
    """Which of these ranks wait in MPI. It takes a second."""
    children, processes = linux.children(), {}
    for rank, conn in connections.items():
        conn.blocked.pop(rank, None)
        tree = linux.tree(conn.pid, children) if conn.runs(rank) else []
        if process := next((each for each in tree if each.handles(protocol.PING) and each.runs()), None):
            processes[rank] = process
    distinct = {process.pid: process for process in processes.values()}
    for process in distinct.values():
        with contextlib.suppress(OSError):
            Path(f"/proc/{process.pid}/clear_refs").write_text("1")
        process.send(protocol.PING)
    silent = {rank for rank in processes if not connections[rank].threads}
    for _ in range(_LOOKS):
        await asyncio.sleep(_BETWEEN_LOOKS)
        silent = {rank for rank in silent if rank not in connections[rank].blocked and _is_in_mpi(processes[rank])}
    still = {pid for pid in distinct if _touched_kb(pid) < _MOVING_KB}
    return [
        rank
        for rank, process in processes.items()
        if process.pid in still and connections[rank].blocked.get(rank, rank in silent)
    ]


def _touched_kb(pid: int) -> int:
    """How much of its memory a process has used since clear_refs."""
    try:
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Referenced:")[2].split()[0])
    except (OSError, IndexError):
        return 0


def _is_in_mpi(process: linux.Process) -> bool:
    try:
        counter, stack = _position(process)
        mappings = _MAPPING.findall(Path(f"/proc/{process.pid}/maps").read_text(errors="replace"))
    except (OSError, ValueError):
        return False
    mpi, system = (
        [range(int(start, 16), int(end, 16)) for start, end, name in mappings if kind.match(name)]
        for kind in (_MPI, _SYSTEM)
    )
    addresses = stack if any(counter in code for code in system) else [counter]
    return any(address in code for address in addresses for code in mpi)


def _position(process: linux.Process) -> tuple[int, list[int]]:
    """The main thread's program counter, and the words on top of its stack. A running process is stopped for it."""
    registers = Path(f"/proc/{process.pid}/syscall")
    if stops := len(words := registers.read_text().split()) < 3:
        process.send(signal.SIGSTOP)
    try:
        deadline = time.monotonic() + _STOP_SECONDS
        while len(words) < 3 and time.monotonic() < deadline:  # with no await, so that no suspension comes between
            time.sleep(0.001)
            words = registers.read_text().split()
        pointer, counter = (int(word, 16) for word in words[-2:])
        with open(f"/proc/{process.pid}/mem", "rb", 0) as memory:
            memory.seek(pointer)
            return counter, memoryview(memory.read(_STACK_BYTES)).cast("L").tolist()
    finally:
        if stops:
            process.send(signal.SIGCONT)
