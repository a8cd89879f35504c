"""The standard library: generators, ids, keys, clocks, threads, children, settings, and files that are left open."""

import asyncio
import atexit
import concurrent.futures
import datetime
import email.utils
import gzip
import http.server
import locale
import logging
import mimetypes
import multiprocessing
import multiprocessing.sharedctypes
import os
import random
import secrets
import signal
import sqlite3
import ssl
import sys
import tempfile
import threading
import time
import uuid
import warnings
import zoneinfo

from probe import rank, report

CHANGES = [
    {"env": {"TZ": "EST5EDT"}},
    {"env": {"LC_ALL": "C", "PYTHONTZPATH": "/nowhere", "PYTHONWARNINGS": "ignore::UserWarning"}},
    {"args": ["one"]},
]


def square(number):
    return number * number


def age():
    """The seconds since this process began."""
    with open("/proc/self/stat") as file:
        ticks = int(file.read().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")


report(draw=random.random(), normal=random.gauss(0, 1), secret=secrets.token_hex(), openssl=ssl.RAND_bytes(8))
report(uuid1=uuid.uuid1(), uuid4=uuid.uuid4(), message=email.utils.make_msgid(domain="here"))
with tempfile.NamedTemporaryFile() as temporary:
    report(temporary=temporary.name)
report(sqlite=sqlite3.connect(":memory:").execute("select random()").fetchone())

process = multiprocessing.current_process()
report(key=bytes(process.authkey), process=process.name, parent=multiprocessing.parent_process())
report(folder=multiprocessing.process.ORIGINAL_DIR, same_main=sys.modules["__mp_main__"] is sys.modules["__main__"])
report(shared=multiprocessing.sharedctypes.RawValue("i", rank).value)
with multiprocessing.get_context("fork").Pool(1) as pool:
    report(in_child=pool.map(square, [2, 3]))
with concurrent.futures.ThreadPoolExecutor(1) as executor:
    report(in_thread=executor.submit(lambda: threading.current_thread().name).result())
report(awaited=asyncio.run(asyncio.sleep(0, "done")), own_thread=threading.main_thread().native_id == os.getpid())

record = logging.makeLogRecord({})
report(log_clock_is_own=0 <= record.relativeCreated / 1000 <= age(), logs_own_pid=record.process == os.getpid())
report(zone=time.tzname, epoch=datetime.datetime.fromtimestamp(0), zones=zoneinfo.TZPATH)
report(locale=locale.setlocale(locale.LC_ALL), encoding=sys.stdout.encoding, arguments=sys.argv)
report(type=mimetypes.guess_type("a.html"), server=http.server.BaseHTTPRequestHandler.server_version)
report(filters=warnings.filters, blocked=signal.pthread_sigmask(signal.SIG_BLOCK, []))
report(handlers=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGCHLD)])

logging.basicConfig(filename=f"{rank}.log", format="%(processName)s %(threadName)s %(message)s")
atexit.register(logging.warning, "at exit")
archive = gzip.GzipFile(f"{rank}.gz", "wb", mtime=0)
archive.write(b"left open")
