"""The one place where an error becomes a message and an exit status."""

import contextlib
import sys
from collections.abc import Callable

import click

from mpj.core.errors import BROKEN, USAGE, Refusal, printable, reason


def guarded(name: str, command: Callable[[], int]) -> int:
    try:
        status = command()
        if sys.stdout:
            sys.stdout.flush()
        return status
    except click.exceptions.Exit as done:
        return done.exit_code
    except BrokenPipeError:
        return 141
    except click.ClickException as error:
        message, status = error.format_message(), USAGE
    except Refusal as refusal:
        message, status = refusal.message, refusal.status
    except OSError as error:
        message, status = f"{error.filename}: {reason(error)}" if error.filename else reason(error), BROKEN
    with contextlib.suppress(OSError):
        click.echo(f"{name}: {printable(message)}", err=True)
    return status
