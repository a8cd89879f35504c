"""The one place where an error becomes a message and an exit status."""

import os
import sys

from mpj.core.errors import BROKEN, UserError, printable, reason

TYPE_CHECKING = False  # the thin client of a warm start imports this module
if TYPE_CHECKING:
    from collections.abc import Callable


def guarded(name: str, command: "Callable[[], int]") -> int:
    try:
        status = command()
        if sys.stdout:
            sys.stdout.flush()
        return status
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:
        return 141
    except UserError as error:
        message, status = error.message, error.status
    except OSError as error:
        message, status = f"{error.filename}: {reason(error)}" if error.filename else reason(error), BROKEN
    try:  # noqa: SIM105
        os.write(2, f"{name}: {printable(message)}\n".encode())
    except OSError:
        pass
    return status
