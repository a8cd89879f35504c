"""The commands that run one of our own modules on another host."""

import os
import shlex

from mpj.launcher.transport.subprocesses import own_command


def over_ssh(module: str, host: str, user: str | None, program: str | None) -> list[str]:
    """Nothing of the user's job is on this line, and a host or user that could be an option has been refused."""
    # ssh runs with no terminal, where it could not ask for a password.
    options = ["-x", "-T", "-o", "BatchMode=yes"] if os.path.basename(program or "ssh") == "ssh" else []
    return [program or "ssh", *options, f"{user}@{host}" if user else host, shlex.join(["exec", *own_command(module)])]


def over_qrsh(module: str, host: str) -> list[str]:
    """As a task of the Grid Engine job that we are in, which accounts for it."""
    return ["qrsh", "-inherit", "-V", host, shlex.join(own_command(module))]
