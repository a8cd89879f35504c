"""Messages to bytes and back, with no I/O.

Each side opens with the line `mpjrun VERSION`. Then come frames: a 4-byte big-endian length and that
many bytes of msgpack.
"""

import re

import msgspec

from mpj.core.errors import BROKEN, UserError
from mpj.core.limits import MAX_FRAME
from mpj.core.messages import Message
from mpj.core.version import VERSION

GREETING = f"mpjrun {VERSION}\n".encode()
_ANY_GREETING = rb"mpjrun (\d[!-~]{0,40})\n"
_MAX_NOISE = 64 << 10  # what a login script may print ahead of the greeting

_encoder = msgspec.msgpack.Encoder()
_decoder: "msgspec.msgpack.Decoder[Message]" = msgspec.msgpack.Decoder(Message)


def encode(message: Message) -> bytearray:
    frame = bytearray(4)
    _encoder.encode_into(message, frame, 4)
    frame[:4] = _checked(len(frame) - 4).to_bytes(4)
    return frame


def _checked(size: int) -> int:
    if size > MAX_FRAME:
        raise UserError(f"a message of {size:,} bytes is past the limit of {MAX_FRAME >> 20} MiB", BROKEN)
    return size


class Decoder:
    def __init__(self, greeted: bool = False) -> None:
        self._buffer = bytearray()
        self._greeted = greeted

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take_rest(self) -> bytes:
        """What has been fed and not yet decoded."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest

    def next(self) -> Message | None:
        """The next whole message, if there is one. Raises UserError if the peer does not speak our protocol."""
        buffer = self._buffer
        if not self._greeting() or len(buffer) < 4:
            return None
        end = 4 + _checked(int.from_bytes(buffer[:4]))
        if len(buffer) < end:
            return None
        try:
            with memoryview(buffer) as view, view[4:end] as body:
                message = _decoder.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(f"a message is malformed ({error})", BROKEN) from None
        del buffer[:end]
        return message

    def _greeting(self) -> bool:
        if self._greeted:
            return True
        found = re.compile(_ANY_GREETING).search(self._buffer, 0, _MAX_NOISE)
        if not found:
            if len(self._buffer) >= _MAX_NOISE:
                raise UserError("what answers there is not mpjrun", BROKEN)
            return False
        if (theirs := found[1].decode()) != VERSION:
            raise UserError(f"it runs mpjrun {theirs} and this is {VERSION}; install the same on both", BROKEN)
        del self._buffer[: found.end()]
        self._greeted = True
        return True
