"""The one place where an error becomes a message and an exit status."""

import contextlib
import os
import sys
from collections.abc import Callable

from mpj.core.errors import BROKEN, Refusal, printable, reason


def guarded(name: str, command: Callable[[], int]) -> int:
    try:
        status = command()
        if sys.stdout:
            sys.stdout.flush()
        return status
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:
        return 141
    except Refusal as refusal:
        message, status = refusal.message, refusal.status
    except OSError as error:
        message, status = f"{error.filename}: {reason(error)}" if error.filename else reason(error), BROKEN
    with contextlib.suppress(OSError):
        os.write(2, f"{name}: {printable(message)}\n".encode())
    return status
