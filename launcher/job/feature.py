"""The steps at which a feature takes part in a job, on the launcher's side. Each does nothing by default.

`launcher/features/` has the features, and chooses those that a request turns on. Steps are called in that list's order.
"""

import signal
from collections.abc import Callable, Mapping

from mpj.core.messages import Message


class Feature:
    def on_message(self, node: int, message: Message) -> bool:
        """See a node's message ahead of the engine. Return True to keep it from later features and from the engine."""
        return False

    def before_ranks(self, ranks: range) -> None:
        """These ranks are about to start: the job's first, or spawned ones. Raise UserError to prevent that."""

    def signal_handlers(self) -> Mapping[signal.Signals, Callable[[], None]]:
        """Further signals for mpjrun to handle while the job runs."""
        return {}

    def on_forwarded(self, signum: signal.Signals) -> None:
        """This signal has been passed on to the ranks."""

    def on_interrupt(self, signum: signal.Signals) -> bool:
        """The user wants the job ended. Return True if this has ended only the feature's own work."""
        return False

    def after_ranks(self) -> None:
        """Every node is done, lost or given up. It is called even if the coordinator has failed."""

    async def before_verdict(self) -> None:
        """The last chance to add a failure, and to talk to the nodes."""

    async def deliver(self) -> None:
        """Wait until the feature's own reader has taken all. It is cut short after a signal or the time limit."""

    def summarize(self) -> None:
        """Print the feature's closing lines."""
