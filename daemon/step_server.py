"""The step server: on each node of a batch job but the first, it forks a shepherd for each mpjrun of the script.

It is one of the job's ranks, so what it starts has the job's user, CPUs and memory, and is suspended and ended with
it. Its standard input is the socket to listen on, and it admits only the job's own key.
"""

import asyncio
import os
import signal
import socket

from mpj.core import version
from mpj.core.batch import StepAccess
from mpj.core.errors import UserError
from mpj.core.messages import Start
from mpj.core.spec import STEP_ACCESS
from mpj.daemon import shepherd_start
from mpj.host import linux
from mpj.net import key
from mpj.net.frames import OtherBuild
from mpj.net.stream import READ_SIZE, Stream, relay
from mpj.net.tls import Listener


async def _serve(listener: Listener) -> None:
    """Serve until TERM or INT, and then until the steps have ended. The script's mpjrun passes signals on to them."""
    version.build()  # now, while the files are those that we have loaded
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    steps: set[asyncio.Task[None]] = set()

    async def on_peer(stream: Stream) -> None:
        try:
            start = await stream.receive()
            if isinstance(start, Start):
                steps.add(step := asyncio.create_task(_run_step(start, stream)))
                step.add_done_callback(steps.discard)
                await step
        except OtherBuild as error:
            stream.send(error.answer)
        except UserError:  # the launcher sees the connection end
            pass
        stream.abort()

    for signum in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signum, stopping.set)
    serving = asyncio.create_task(listener.serve(on_peer, lambda _: None))
    await stopping.wait()
    serving.cancel()
    await asyncio.gather(*steps)


async def _run_step(start: Start, stream: Stream) -> None:
    pid, sock = shepherd_start.fork(start, first=lambda _, theirs: linux.close_all_but([theirs.fileno()]))
    reader, writer = await asyncio.open_connection(sock=sock, limit=READ_SIZE)
    writer.write(stream.decoder.take_rest())
    inward = asyncio.create_task(relay(stream.reader, writer))
    inward.add_done_callback(lambda _: writer.transport.abort())
    await relay(reader, stream.writer)
    inward.cancel()
    stream.abort()
    while not os.waitpid(pid, os.WNOHANG)[0]:  # it is cleaning up, which takes a moment
        await asyncio.sleep(0.02)


def _main() -> None:
    for signum in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGQUIT):  # which are meant for the script
        signal.signal(signum, lambda *_: None)
    sock = socket.socket(fileno=os.dup(0))
    linux.redirect_to_null(0)
    tls = key.ephemeral_context(StepAccess.read(os.environ[STEP_ACCESS]).key.encode(), server=True)
    asyncio.new_event_loop().run_until_complete(_serve(Listener("", 0, tls, sock)))
    os._exit(0)


if __name__ == "__main__":
    _main()
