"""JSON lines, the format that `mpjctl` and the scheduler speak. Unknown fields are ignored."""

from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from mpj.core.errors import BROKEN, UserError
from mpj.core.limits import MAX_FRAME

if TYPE_CHECKING:
    import asyncio


def encode(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def read(file: BinaryIO, kind: Any) -> Any:
    """Read one record from one of our own processes, so with no size limit. None at EOF."""
    return _decode(file.readline(), kind)


async def receive(reader: "asyncio.StreamReader", kind: Any) -> Any:
    import asyncio

    line = bytearray()
    while len(line) <= MAX_FRAME:
        try:
            return _decode(line + await reader.readuntil(), kind)
        except asyncio.LimitOverrunError as error:
            line += await reader.readexactly(error.consumed)
        except (OSError, EOFError):
            return None
    raise UserError(f"a message is past the limit of {MAX_FRAME >> 20} MiB", BROKEN)


def _decode(line: bytes | bytearray, kind: Any) -> Any:
    try:
        return msgspec.json.decode(line, type=kind) if line.endswith(b"\n") else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"a message is malformed ({error})", BROKEN) from None
