"""Answer a rank's MPI_Comm_spawn. `spawner.py` does the work, and is imported only when a rank asks."""

from typing import TYPE_CHECKING

from mpj.core import messages as m
from mpj.core.errors import UserError
from mpj.launcher.job.coordinator import Coordinator
from mpj.launcher.job.feature import Feature

if TYPE_CHECKING:
    from mpj.launcher.features.spawner import Spawner


class Spawn(Feature):
    def __init__(self, job: Coordinator) -> None:
        self._job = job
        self._spawner: Spawner | None = None

    def on_message(self, node: int, message: m.Message) -> bool:
        match message:
            case m.Question(_, _, m.Spawn() as spawn):
                self._job.start_task(self._answer(message, spawn))
            case m.Ready() if self._spawner:  # a node that was added for the new ranks
                self._spawner.replied(node, 0, None)
            case m.Prepared(world, problem) if self._spawner:
                self._spawner.replied(node, world, problem)
            case _:
                return False
        return True

    async def _answer(self, question: m.Question, spawn: m.Spawn) -> None:
        from mpj.launcher.features.spawner import Spawner

        job = self._job
        if not self._spawner:
            self._spawner = Spawner(job.nodes, job.state, job.connector.add if job.connector else None)
        try:
            world = await self._spawner.spawn(spawn, job.listen_to, job.engine.admit)
            answer = str(world).encode()
        except UserError as error:
            answer = None
            job.output.say(f"rank {spawn.parent} could not spawn: {error.message}")
        job.nodes.send(question.node, m.Answer(question.node, question.ticket, answer))
