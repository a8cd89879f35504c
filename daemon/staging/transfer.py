"""Getting a payload's bytes from the coordinator, a few chunks ahead."""

import asyncio
from collections.abc import Callable

from mpj.core.messages import Message, Want
from mpj.core.spec import Payload

_CHUNK = 1 << 20
_CHUNKS_AHEAD = 4


async def receive(
    payload: Payload,
    send: Callable[[Message], None],
    chunks: "asyncio.Queue[bytes]",
    *takers: Callable[[bytes], object],
) -> None:
    offsets = range(0, payload.size, _CHUNK)
    for index in range(len(offsets) + _CHUNKS_AHEAD):
        if index < len(offsets):
            send(Want(payload.digest, offsets[index], _CHUNK))
        if index >= _CHUNKS_AHEAD:
            data = await chunks.get()
            for take in takers:
                take(data)
