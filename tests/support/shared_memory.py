"""Finding the files that jobs leave in /dev/shm, on a machine where other programs use it too.

Most of those files have random names, and nothing says who made one. So a run mounts a /dev/shm of its own, in which
every file is ours. Where the system forbids that, only this user's files count, under the names that a job can make.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

FOLDER = Path("/dev/shm")
_SOURCE = "mpj-tests"  # of our mount
# Those of mpjrun, MPICH, UCX, Open MPI, OpenMP and multiprocessing.
_NAMES_OF_JOBS = ("mpj-", "mpich_", "ucx_shm_", "sm_segment.", "vader_segment.", "__KMP_", "psm_", "sem.mp-")
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000


def is_private():
    return f" - tmpfs {_SOURCE} " in Path("/proc/self/mountinfo").read_text(errors="replace")


def make_private():
    """Give this process and its future children an empty /dev/shm, if that is allowed. It must have one thread."""
    needed = [Path(path).resolve() for path in (__file__, sys.prefix, tempfile.gettempdir())]
    if is_private() or any(path.is_relative_to(FOLDER) for path in needed):
        return
    # There is no way back from a namespace, and some systems allow one but forbid the mount. So a child tries first.
    if subprocess.run([sys.executable, "-P", __file__], stderr=subprocess.DEVNULL, timeout=60).returncode == 0:
        _mount()


def _mount():
    libc, uid, gid = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()

    def check(result):
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    check(libc.unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if uid else 0)))
    if uid:  # the user keeps their ids, so the commands that the tests start have no privilege
        for name, text in [("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")]:
            Path("/proc/self", name).write_text(text)
    check(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))  # or others would get our mount
    check(libc.mount(_SOURCE.encode(), bytes(FOLDER), b"tmpfs", ctypes.c_ulong(0), None))


def listing():
    return set(FOLDER.iterdir())


def abandoned(excused):
    """The run's files that are not among `excused`. Tests run side by side, so one counts only if no process has it."""
    new = [path for path in listing() - excused if "decoy" not in path.name]
    if new and not is_private():
        new = list(filter(may_be_a_jobs, new))
    held = ""
    for pid in psutil.pids() if new else ():
        with contextlib.suppress(OSError):
            held += Path(f"/proc/{pid}/maps").read_text(errors="replace")
            for fd in Path(f"/proc/{pid}/fd").iterdir():  # a job's folder has the name of its temporary one
                held += os.path.realpath(fd).replace("/mpj-", f"{FOLDER}/mpj-")
    return [path for path in new if str(path) not in held and path.exists()]


def may_be_a_jobs(path):
    try:
        return path.name.startswith(_NAMES_OF_JOBS) and path.lstat().st_uid == os.geteuid()
    except FileNotFoundError:
        return False


if __name__ == "__main__":
    _mount()
