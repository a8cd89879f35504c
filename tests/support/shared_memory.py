"""Finding the files that jobs leave in /dev/shm, on a machine where other programs use it too.

Most of those files have random names, and nothing says who made one. So root's run mounts a /dev/shm of its own, in
which every file is ours. Otherwise only this user's files count, under the names that a job can make. A user namespace
would let anybody mount one, but in it /tmp seems to be a stranger's, and platformdirs then refuses to work below it.
"""

import contextlib
import ctypes
import os
import re
import sys
import tempfile
from pathlib import Path

import psutil

FOLDER = Path("/dev/shm")
_SOURCE = "mpj-tests"  # of our mount
# Those of mpjrun, MPICH, UCX, Open MPI, Intel MPI and multiprocessing.
_NAMES_OF_JOBS = ("mpj-", "mpich_", "ucx_shm_", "sm_segment.", "vader_segment.", "Intel_MPI_", "psm_")
_CLONE_NEWNS = 0x20000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000


def is_private():
    return f" - tmpfs {_SOURCE} " in Path("/proc/self/mountinfo").read_text(errors="replace")


def make_private():
    """Give this process and its future children an empty /dev/shm, if it is allowed to mount one."""
    needed = [Path(path).resolve() for path in (__file__, sys.prefix, tempfile.gettempdir())]
    if is_private() or any(path.is_relative_to(FOLDER) for path in needed):
        return
    libc = ctypes.CDLL(None)
    # Unless our mounts are slaves, the whole machine would get the new one.
    if libc.unshare(_CLONE_NEWNS) == 0 and libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None) == 0:
        libc.mount(_SOURCE.encode(), bytes(FOLDER), b"tmpfs", ctypes.c_ulong(0), None)


def listing():
    return set(FOLDER.iterdir())


def abandoned(excused):
    """The run's files that are not among `excused`. Tests run side by side, so one counts only if no process has it."""
    new = [path for path in listing() - excused if "decoy" not in path.name]
    if new and not is_private():
        new = list(filter(_may_be_a_jobs, new))
    held = ""
    for pid in psutil.pids() if new else ():
        with contextlib.suppress(OSError):
            held += Path(f"/proc/{pid}/maps").read_text(errors="replace")
            for fd in Path(f"/proc/{pid}/fd").iterdir():  # a job's folder has the name of its temporary one
                held += os.path.realpath(fd).replace("/mpj-", f"{FOLDER}/mpj-")
    return [path for path in new if str(path) not in held and path.exists()]


def _may_be_a_jobs(path):
    if mark := re.fullmatch(r"__KMP_REGISTERED_LIB_(\d+)_\d+", path.name):  # OpenMP's, which nobody holds open
        suspect = not psutil.pid_exists(int(mark[1]))
    else:
        suspect = path.name.startswith(_NAMES_OF_JOBS)
    try:
        return suspect and path.lstat().st_uid == os.geteuid()
    except FileNotFoundError:
        return False
