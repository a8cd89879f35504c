"""The console scripts' entry points."""

import gc
import os
import signal
import sys
from typing import NoReturn


def mpjrun() -> NoReturn:
    # Until a job has started there is nothing to clean up, or a shepherd to do it.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed stream's number must not go to a socket
        os.set_inheritable(fd, True)
    os.close(fd)
    gc.disable()  # imports make much that lasts and no garbage; the event loop's start turns it back on

    from mpj.cli.mpjrun import main

    status = main(sys.argv[1:])
    os._exit(status)  # tearing the interpreter down would add a tenth to a short job
