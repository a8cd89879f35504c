"""Answer requests for samples, show where a rank has crashed, and take a last look at ranks before they are ended.

`sampling.py` does the work, and is imported only when it is first needed.
"""

import asyncio
import signal
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mpj.core import messages as m
from mpj.daemon.shepherd.feature import Feature
from mpj.daemon.shepherd.keeper_startup import CRASHES
from mpj.daemon.shepherd.rank_connection import RankConnection
from mpj.daemon.shepherd.shepherd import Shepherd

if TYPE_CHECKING:
    from mpj.daemon.features.stacks.sampling import Sampler

_VIEWS_AT_ONCE = 256


class Stacks(Feature):
    def __init__(self, node: Shepherd) -> None:
        self._node = node
        self._last_look: asyncio.Task[float] | None = None

    def on_message(self, message: m.Message) -> bool:
        match message:
            case m.SampleRequest(m.FINAL_SAMPLE):
                self._last_look = self._node.start_task(self._take_last_look(message))
            case m.SampleRequest():
                self._node.start_task(self._sample(message))
            case m.Signal("SIGTERM" | "SIGKILL" as name) if self._last_look or self._node.plan.spec.profile:
                self._node.start_task(self._signal_after_last_look(signal.Signals[name]))
            case _:
                return False
        return True

    def on_exit(self, conn: RankConnection, end: m.Exited) -> m.Exited:
        return replace(end, traceback=self._sampler.crash(conn)) if -end.code in CRASHES else end

    @cached_property
    def _sampler(self) -> "Sampler":
        from mpj.daemon.features.stacks.sampling import Sampler

        return Sampler(self._node.plan, self._node.ranks, lambda: self._node.engine.suspended)

    async def _sample(self, order: m.SampleRequest) -> None:
        views = await self._sampler.sample(order)
        for first in range(0, len(views) + 1, _VIEWS_AT_ONCE):
            is_last = first + _VIEWS_AT_ONCE > len(views)
            self._node.send(m.Sample(order.ticket, views[first : first + _VIEWS_AT_ONCE], is_last))

    async def _take_last_look(self, order: m.SampleRequest | None) -> float:
        """Get the stacks and profiles of ranks that are about to be ended. Returns the seconds that this took."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        if order:
            await self._sample(order)
        await self._sampler.collect_profiles()
        return loop.time() - began

    async def _signal_after_last_look(self, signum: signal.Signals) -> None:
        """KILL is put off as long as TERM was, so that the ranks have all of their grace."""
        loop = asyncio.get_running_loop()
        arrived = loop.time()
        if not self._last_look:
            self._last_look = self._node.start_task(self._take_last_look(None))
        delay = await self._last_look
        await asyncio.sleep(arrived + delay - loop.time())
        self._node.signal(signum)
