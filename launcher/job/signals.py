"""What the signals that mpjrun gets do to its job."""

import signal
from typing import TYPE_CHECKING

from mpj.launcher.stdio import terminal

if TYPE_CHECKING:
    from mpj.launcher.job.coordinator import Coordinator

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def pass_to(coordinator: "Coordinator") -> None:
    import asyncio

    def suspend() -> None:
        coordinator.before_stop()
        coordinator.forward(signal.SIGSTOP)
        terminal.command.stop()
        coordinator.forward(signal.SIGCONT)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTSTP, suspend)
    loop.add_signal_handler(signal.SIGQUIT, coordinator.show_stacks)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    for signum in (signal.SIGUSR1, signal.SIGUSR2):
        loop.add_signal_handler(signum, coordinator.forward, signum)
    for signum in ENDING:
        if signum is not signal.SIGHUP or signal.getsignal(signum) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(signum, coordinator.interrupt, signum)
