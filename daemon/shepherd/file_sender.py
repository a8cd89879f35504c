"""The node's side of a fetch: send a kept folder on credit, and remove it once the launcher has it on disk.

Collect ->   <- Offer   <- Files ... (FilesTaken -> for each)   <- FilesEnd   Arrived ->   <- FilesEnd
"""

import asyncio
from pathlib import Path

from mpj.core import messages as m
from mpj.core.errors import BROKEN, printable, reason
from mpj.daemon.staging import kept_files
from mpj.net.inbox import Inbox
from mpj.net.stream import Stream

_BATCHES_AHEAD = 8


async def serve(stream: Stream, message: m.Message | None) -> None:
    """Answer this Collect and any that follow. At any other message, or a failure, leave the files and return."""
    inbox = Inbox(stream)
    if isinstance(message, m.Collect) and message.lease and not stream.lease:
        stream.keep_lease(message.lease)
    try:
        while isinstance(message, m.Collect):
            if not (path := await asyncio.to_thread(kept_files.find, message.folder)):
                stream.send(m.Offer(None))
            elif not await _send(path, stream, inbox):
                return
            message = await inbox.get()
    except (OSError, RecursionError) as error:
        where = f"{name} in {path}" if (name := getattr(error, "filename", None)) else path
        stream.send(m.Refused(printable(f"{where}: {reason(error)}"), BROKEN))
        while isinstance(await inbox.get(), m.FilesTaken):  # hanging up first could lose the answer
            pass
    finally:
        inbox.close()


async def _send(path: Path, stream: Stream, inbox: Inbox) -> bool:
    with kept_files.KeptFolder(path) as folder:
        if not folder.lock():
            raise OSError("another fetch is reading it")
        stream.send(m.Offer(await asyncio.to_thread(folder.size)))
        batches, ahead = folder.batches(), 0
        while batch := await asyncio.to_thread(lambda: next(batches, None)):
            stream.send(m.Files(batch))
            if ahead < _BATCHES_AHEAD:
                ahead += 1
            elif not isinstance(await inbox.get(), m.FilesTaken):
                return False
        stream.send(m.FilesEnd())
        while isinstance(answer := await inbox.get(), m.FilesTaken):
            pass
        if not isinstance(answer, m.Arrived):
            return False
        await asyncio.to_thread(folder.remove_sent)
    stream.send(m.FilesEnd())
    return True
