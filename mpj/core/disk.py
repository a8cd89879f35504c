"""Name the place that is full. The error of a failed write has no path, and never a host."""

import contextlib
import errno
import os
from collections.abc import Iterator

from mpj.core.errors import BROKEN, UserError, reason


@contextlib.contextmanager
def writing(what: object, advice: str = "make room there") -> Iterator[None]:
    """Turn a full disk, a quota or `ulimit -f` into a UserError that names `what` and this host."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "see `ulimit -f`" if error.errno == errno.EFBIG else advice
        raise UserError(f"cannot write {what} on {os.uname().nodename}: {reason(error)}; {advice}", BROKEN) from None


def writing_temporary(folder: str) -> contextlib.AbstractContextManager[None]:
    return writing(f"in {folder}", "make room there, or set TMPDIR")
