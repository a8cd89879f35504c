"""The system's Chromium under Playwright, and a quick way to fill a queue for it to show."""

import contextlib
import os
import shutil

from mpj.scheduler import protocol as p
from mpj.scheduler.allocation import Need
from mpj.scheduler.connection import Address, Client
from mpj.scheduler.folder import Folder

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    """It fails, and never skips, where there is none."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH; on Debian, `apt-get install chromium`"
    with sync_playwright() as playwright:
        words = [*_QUIET, "--no-first-run", "--disable-gpu"]
        with contextlib.closing(playwright.chromium.launch(executable_path=program, args=words)) as browser:
            yield browser


def _client(scheduler):
    return Client(Address(folder=Folder(scheduler.box.home / ".local/state/mpj/queue")))


def submit(scheduler, count=1, **need):
    """Submit jobs that have no command, and so must never start. Returns their numbers."""
    entries = [
        p.Entry(os.urandom(16).hex(), Need(**{"ranks": 1, "user": "bob", "name": "filler"} | need), "{}")
        for _ in range(count)
    ]
    with _client(scheduler) as client:
        return [int(job.id) for job in client.submit(entries, {})]


def control(scheduler, verb, first, *more):
    with _client(scheduler) as client:
        client.ask(p.Control(first, verb, more=list(more)), p.Jobs)
