"""Job control, under an interactive shell on a pty."""

import psutil
import pytest
from support.sandbox import wait_until
from support.terminal import Terminal


@pytest.fixture
def terminal(anywhere):
    with Terminal(anywhere) as terminal:
        yield terminal


def test_ctrl_z_stops_the_ranks_fg_resumes_them_and_ctrl_c_ends_them(anywhere, terminal):
    anywhere.write("app.py", "import os, time\nprint('pid', os.getpid())\ntime.sleep(600)")
    terminal.type(f"{terminal.mpjrun} -n 2 app.py\n")
    ranks = [psutil.Process(int(pid)) for pid in terminal.expect(r"pid (\d+)\r", 2)]
    terminal.type("\x1a")
    terminal.expect("Stopped")
    wait_until(lambda: all(rank.status() == psutil.STATUS_STOPPED for rank in ranks))
    terminal.type("fg; echo status $?\n")
    wait_until(lambda: all(rank.status() == psutil.STATUS_SLEEPING for rank in ranks))
    terminal.type("\x03")
    assert terminal.expect(r"status (\d+)") == [b"130"]
    assert b"Traceback" not in terminal.shell.seen


def test_a_background_job_neither_stops_nor_takes_the_shells_input(anywhere, terminal):
    anywhere.write("app.py", "print('up')\nprint('got', input('name? '), len(open(0).read()))")
    terminal.type(f"{terminal.mpjrun} -n 1 app.py &\n")
    terminal.expect(r"name\? ")
    terminal.type("sleep 0.3; jobs\n")
    terminal.expect("Running")
    terminal.type("fg\n")
    terminal.expect(r"app\.py")
    terminal.type("me\n\x04")
    assert terminal.expect(r"got (.*)\r") == [b"me 0"]


def test_closing_the_terminal_ends_the_job(anywhere, terminal):
    terminal.type(f"{terminal.mpjrun} -n 2 sh -c 'echo rank $MPJ_RANK; sleep 600'\n")
    terminal.expect(r"rank \d", 2)
    terminal.screen.close()
    anywhere.assert_nothing_left()
