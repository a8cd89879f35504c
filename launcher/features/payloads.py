"""Send the nodes the pieces that they ask for, of wheels and of a shipped folder."""

import os

from mpj.core import messages as m
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.job.feature import Feature
from mpj.launcher.stdio.progress import Progress


class Payloads(Feature):
    def __init__(self, job: Coordinator, progress: Progress) -> None:
        self._job = job
        self._progress = progress

    def on_message(self, node: int, message: m.Message) -> bool:
        if not isinstance(message, m.ChunkRequest):
            return False
        request = self._job.request
        self._job.nodes.send(node, request.chunk(message))
        size = os.fstat(request.payloads[message.digest].fileno()).st_size
        self._progress.update(node, message.digest, message.offset + message.count, size)
        return True

    def before_ranks(self, ranks: range) -> None:
        self._progress.finish()

    def after_ranks(self) -> None:
        self._progress.finish()
