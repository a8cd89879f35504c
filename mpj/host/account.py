"""Give up root for one user's account. Every process that `--accounts` starts for a user passes through `become`.

The caller must then execute a program at once. Its memory holds the cluster key and other users' jobs, and only until
then does the kernel keep the user from reading it.

`python -I -S account.py NAME UID COMMAND...` does both.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import pwd
import sys

# Of root's variables, users get only those that describe the machine.
_KEPT = ("PATH", "LANG", "TZ", "TMPDIR", "HOSTNAME", "LD_LIBRARY_PATH", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_KEPT_PREFIXES = ("LC_", "MPJ_", "CUDA_VISIBLE_", "ROCR_VISIBLE_")
_PAM_SILENT = 0x8000


def find(name: str, uid: int) -> pwd.struct_passwd:
    """Raises LookupError, with a message, unless this machine gives that name to that number."""
    here = os.uname().nodename
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise LookupError(f"{name} has no account on {here}; ask an administrator for one, with uid {uid}") from None
    if account.pw_uid != uid:
        raise LookupError(f"{name} has uid {account.pw_uid} on {here}, and the job's is {uid}; they must be the same")
    return account


def environment(account: pwd.struct_passwd) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in _KEPT or name.startswith(_KEPT_PREFIXES)}
    return {**kept, "HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def become(account: pwd.struct_passwd) -> None:
    """Take the account's limits, groups and ids for good. The process must have one thread."""
    os.chdir("/")
    _apply_login_limits(account.pw_name)
    os.initgroups(account.pw_name, account.pw_gid)
    os.setresgid(*[account.pw_gid] * 3)
    os.setresuid(*[account.pw_uid] * 3)


def _apply_login_limits(name: str) -> None:
    """Have pam_limits apply /etc/security/limits.conf, as it does for a login. A machine without PAM has none."""
    with contextlib.suppress(OSError):
        pam, handle = ctypes.CDLL("libpam.so.0"), ctypes.c_void_p()
        conversation = (ctypes.c_void_p * 2)()  # a silent session asks nothing
        arguments = os.fsencode(name), conversation
        if hasattr(pam, "pam_start_confdir"):  # the service's file is a pipe, so nothing need be installed
            service, writer = os.pipe()
            os.write(writer, b"session required pam_limits.so\n")
            os.close(writer)
            failed = pam.pam_start_confdir(b"%d" % service, *arguments, b"/proc/self/fd", ctypes.byref(handle))
            os.close(service)
        else:  # before PAM 1.4
            failed = pam.pam_start(b"runuser", *arguments, ctypes.byref(handle))
        if not failed:
            pam.pam_end(handle, pam.pam_open_session(handle, _PAM_SILENT))


if __name__ == "__main__":
    user = find(sys.argv[1], int(sys.argv[2]))
    become(user)
    os.execve(sys.argv[3], sys.argv[3:], environment(user))
