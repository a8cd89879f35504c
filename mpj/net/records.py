"""One JSON object on each line: what `mpjctl` and the scheduler speak. A field that one side lacks is ignored."""

from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from mpj.core.errors import BROKEN, Refusal
from mpj.core.limits import MAX_FRAME

if TYPE_CHECKING:
    import asyncio

_TOO_LONG = f"a message is past the limit of {MAX_FRAME >> 20} MiB"


def encode(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def read(file: BinaryIO, kind: Any) -> Any:
    """None once the peer has gone."""
    if len(line := file.readline(MAX_FRAME + 1)) > MAX_FRAME:
        raise Refusal(_TOO_LONG, BROKEN)
    return _decode(line, kind)


async def receive(reader: "asyncio.StreamReader", kind: Any) -> Any:
    """The reader's own limit should be MAX_FRAME."""
    try:
        return _decode(await reader.readline(), kind)
    except OSError:
        return None
    except ValueError:
        raise Refusal(_TOO_LONG, BROKEN) from None


def _decode(line: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(line, type=kind) if line.endswith(b"\n") else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(f"a message is malformed ({error})", BROKEN) from None
