"""mpjrun's own exit statuses, and the one exception that becomes a message to the user."""

USAGE = 2
TIME_LIMIT = 124
BROKEN = 125
NOT_RUNNABLE = 126
NOT_FOUND = 127


class UserError(Exception):
    """Something that cannot be done: one line saying what, where and what to do, and an exit status."""

    def __init__(self, message: str, status: int = USAGE) -> None:
        self.message = printable(message)
        self.status = status
        super().__init__(self.message)


class HostError(UserError):
    """A host cannot be reached, or takes no job."""

    def __init__(self, host: str, message: str) -> None:
        super().__init__(message, BROKEN)
        self.host = host


def printable(text: str) -> str:
    """Escape what would break a line or steer a terminal, and the bytes that were not UTF-8."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def reason(error: BaseException) -> str:
    """An error in words, without the number and file name that an OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
