"""Messages to bytes and back, with no I/O.

Each side opens with a greeting. Then come frames: a 4-byte big-endian length and that many bytes of msgpack.

The greeting's first line gives the protocol and the release. Its second is always `mpjrun 0.1.0`, because the first
release accepts no other, and skips what comes before it. That release sends the second line alone, and has protocol 1.
"""

import re

import msgspec

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError
from mpj.core.limits import MAX_FRAME
from mpj.core.messages import Message
from mpj.core.version import PROTOCOL, VERSION

_FIRST_RELEASE = "0.1.0"
GREETING = f"mpjrun protocol {PROTOCOL} release {VERSION}\nmpjrun {_FIRST_RELEASE}\n".encode()
_ANY_GREETING = rb"(?:mpjrun protocol (\d{1,9}) release ([!-~]{1,100})\n)?mpjrun (\d[!-~]{0,40})\n"
# Administration and liveness. These messages mean the same in every protocol, and may only gain fields.
_IN_EVERY_PROTOCOL = (m.AdminRequest, m.Watch, m.DaemonReport, m.Heartbeat, m.Refused)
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


class OtherProtocol(UserError):
    """The peer has sent part of a job in a protocol that is not ours. `answer` tells it so, from its point of view."""

    def __init__(self, release: str, protocol: int) -> None:
        def text(there: str, here: str) -> str:
            advice = "a job needs one protocol at both ends, so upgrade the older, and restart its daemon if it has one"
            return f"it runs mpjrun {there} and this is {here}; {advice}"

        theirs, ours = f"{release} (protocol {protocol})", f"{VERSION} (protocol {PROTOCOL})"
        super().__init__(text(theirs, ours), BROKEN)
        self.answer = m.Refused(text(ours, theirs), BROKEN)


class Decoder:
    def __init__(self, greeted: bool = False) -> None:
        self._buffer = bytearray()
        self._greeted = greeted
        self._other: tuple[str, int] | None = None  # the peer's release and protocol, unless that is ours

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
            if self._other:
                raise OtherProtocol(*self._other) from None
            raise UserError(f"a message is malformed ({error})", BROKEN) from None
        if self._other and not isinstance(message, _IN_EVERY_PROTOCOL):
            raise OtherProtocol(*self._other)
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
        if (theirs := found[3].decode()) != _FIRST_RELEASE:
            raise UserError(f"it runs mpjrun {theirs} and this is {VERSION}; install the same on both", BROKEN)
        if (protocol := int(found[1] or 1)) != PROTOCOL:
            self._other = (found[2] or found[3]).decode(), protocol
        del self._buffer[: found.end()]
        self._greeted = True
        return True
