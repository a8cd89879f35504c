"""Open the text files and wheels that a user names by a path or an http(s) URL, up to a size limit."""

import os
import stat
from typing import BinaryIO

from mpj.core import disk
from mpj.core.errors import NOT_FOUND, USAGE, UserError, reason
from mpj.core.limits import MAX_CODE, MAX_FILE
from mpj.core.spec import Payload

_TIMEOUT = 30


def is_url(where: str) -> bool:
    return where.lower().startswith(("http://", "https://"))


def absolute(where: str) -> str:
    return where if is_url(where) else os.path.abspath(where)


def base_name(where: str) -> str:
    if is_url(where):
        from urllib.parse import unquote

        where = unquote(where.partition("#")[0].partition("?")[0])
    return os.path.basename(where)


def open_source(where: str, limit: int) -> BinaryIO:
    """Open as a regular file, copying a pipe or URL to one. Raises OSError for a bad path, else UserError."""
    if is_url(where):
        return _download(where, limit)
    file = open(where, "rb")  # noqa: SIM115
    status = os.fstat(file.fileno())
    _check_size(where, status.st_size, limit)
    if stat.S_ISREG(status.st_mode):
        return file
    with file:
        return _spool(where, file, limit)


def open_wheel(where: str, is_program: bool, files: dict[str, BinaryIO]) -> Payload:
    """Describe a wheel, and add its open file to `files` under its digest."""
    import hashlib

    if not base_name(where).endswith(".whl"):
        raise UserError(f"{where} is not a wheel: its name must end in .whl")
    try:
        file = open_source(where, MAX_CODE)
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload, arg-type, unused-ignore]
    except OSError as error:
        missing = is_program and isinstance(error, FileNotFoundError)
        raise UserError(f"cannot read {where}: {reason(error)}", NOT_FOUND if missing else USAGE) from None
    files[digest] = file
    return Payload(base_name(where), digest, os.fstat(file.fileno()).st_size)


def read_text(where: str, utf16: bool = False) -> str:
    """With `utf16`, a file may also be as PowerShell writes it."""
    try:
        with open_source(where, MAX_FILE) as file:
            data = file.read()
    except OSError as error:
        raise UserError(f"cannot read {where}: {reason(error)}") from None
    if utf16 and data.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = data.decode("utf-16", "replace")
    else:
        text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise UserError(f"{where} has NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text")
    return text


def _download(url: str, limit: int) -> BinaryIO:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            _check_size(url, response.length or 0, limit)
            file = _spool(url, response, limit)
            if response.length:
                raise UserError(f"cannot fetch {url}: the server stopped {response.length:,} bytes short")
            return file
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None)
        raise UserError(f"cannot fetch {url}: {reason(cause if isinstance(cause, OSError) else error)}") from None


def _spool(where: str, source: BinaryIO, limit: int) -> BinaryIO:
    import tempfile

    with disk.writing_temporary(tempfile.gettempdir()):
        file = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, so it cannot be left behind)
        while data := source.read(1 << 20):
            file.write(data)
            _check_size(where, file.tell(), limit)
        file.seek(0)
    return file


def _check_size(where: str, size: int, limit: int) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise UserError(f"{where} is past the limit of {amount}")
