"""Opening the wheels that a job names, from a path or a URL."""

import hashlib
import os
from typing import BinaryIO

from mpj.core.errors import NOT_FOUND, USAGE, UserError, reason
from mpj.core.limits import MAX_CODE
from mpj.core.spec import Payload
from mpj.launcher.staging import sources


def open_wheel(where: str, is_program: bool) -> tuple[Payload, BinaryIO]:
    if not sources.base_name(where).endswith(".whl"):
        raise UserError(f"{where} is not a wheel: its name must end in .whl")
    try:
        file = sources.open_source(where, MAX_CODE)
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload, arg-type, unused-ignore]
    except OSError as error:
        missing = is_program and isinstance(error, FileNotFoundError)
        raise UserError(f"cannot read {where}: {reason(error)}", NOT_FOUND if missing else USAGE) from None
    return Payload(sources.base_name(where), digest, os.fstat(file.fileno()).st_size), file
