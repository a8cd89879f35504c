import functools
import http.server
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from sandbox import BIN, LIMIT, Sandbox

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def here(tmp_path):
    """Jobs on this machine. Whatever the test does, they must leave nothing behind."""
    sandbox = Sandbox(tmp_path)
    try:
        yield sandbox
        sandbox.assert_nothing_left()
    finally:
        sandbox.close()


@pytest.fixture
def anywhere(here):
    """Jobs that must behave alike however their nodes are reached."""
    return here


@pytest.fixture(scope="session")
def c_program(tmp_path_factory):
    """tests/program.c, built with the MPI library's own compiler wrapper."""
    binary = tmp_path_factory.mktemp("c") / "program"
    subprocess.run([BIN / "mpicc", Path(__file__).with_name("program.c"), "-o", binary], check=True, timeout=LIMIT)
    return binary


@pytest.fixture
def web(here):
    """The URL of a server for the working folder."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here.dir)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
