"""Fuzzing our own parsers with atheris: `fuzz.py SECONDS [NAME...]`. Each may refuse its input, and do nothing else."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mpj"]), contextlib.redirect_stderr(io.StringIO()):
    from mpj.core import conf, hosts, messages
    from mpj.core.errors import UserError
    from mpj.core.spec import World
    from mpj.daemon.plan import python_command
    from mpj.daemon.pmi import pmi_server
    from mpj.drmaa import DrmaaException, _times
    from mpj.launcher.options import command_line
    from mpj.launcher.staging import sources
    from mpj.launcher.transport import allocations
    from mpj.net import frames
    from mpj.scheduler import settings

ROOT = Path(__file__).parents[2]
_VARIABLES = ["SLURM_JOB_NODELIST", "SLURM_JOB_CPUS_PER_NODE", "SLURM_TASKS_PER_NODE", "LSB_MCPU_HOSTS", "LSB_HOSTS"]


def flags(data):
    """The first line has the words, and the rest is any file that they name."""
    words, _, file = os.fsdecode(data).partition("\n")
    sources.read_text = lambda _: file
    command_line.parse(words.split(" "))


def stream(data):
    decoder = frames.Decoder()
    for piece in (frames.greeting(), data[:5], data[5:]):
        decoder.feed(piece)
        while decoder.next():
            pass


def requests(data):
    server = pmi_server.PmiServer(World(name="w", ranks=[0, 1, 2], nodes=[0, 0, 1], appnums=[0] * 3, universe=3), 0, {})
    for turn, piece in enumerate(data.split(b"|")):
        for action in server.receive(turn % 2, piece):
            if not isinstance(action, pmi_server.Reply):
                frames.encode(
                    messages.Question(0, 0, action.about) if isinstance(action, pmi_server.PendingQuery) else action
                )


def python(data):
    python_command.parse(python_command.shebang(data) or ["python", *os.fsdecode(data).split(" ")])


def variables(data):
    allocations.find({"SLURM_JOB_ID": "1"} | dict(zip(_VARIABLES, os.fsdecode(data).split("\n"), strict=False)))


def times(data):
    with contextlib.suppress(DrmaaException):
        _times.seconds(os.fsdecode(data))
    _times.moment(os.fsdecode(data), 2e9)


def toml(data):
    settings._checked(settings.parse(os.fsdecode(data), "f", settings.Settings), "f")


_SPAWN = b"mcmd=spawn\nnprocs=1\nexecname=a\ntotspawns=1\nspawnssofar=1\nargcnt=1\narg1=b\ninfo_num=0\nendcmd\n"
PARSERS = {
    "conf": (lambda data: conf.parse(os.fsdecode(data), "f"), b"2\n131072\na@1@0;[::1]@2@3@1@4 # c\n"),
    "hosts": (
        lambda data: hosts.parse_file(os.fsdecode(data), "f"),
        b"u@n[01-09/2,12]a[1-2]:2\nb slots=1 max_slots=2,[::1]:2",
    ),
    "flags": (flags, b"-n4 --map-by ppr:2:node:PE=1 -genv a=b --deadline 2030-01-01 --app f\n-n 1 'a b' : c \\\n d"),
    "stream": (stream, bytes(frames.encode(messages.Output(1, 1, b"x")) + frames.encode(messages.Go(0, {"a": "b"})))),
    "requests": (requests, b"cmd=put key=a value=b\n|cmd=barrier_in group=0,1:2\n|cmd=abort exitcode=1\n|" + _SPAWN),
    "python": (python, b"#!/usr/bin/env -S python3 -uXdev -m a\n"),
    "variables": (variables, b"n[1-2],m\n4(x2),1\n1(x3)\na 1\na"),
    "times": (times, b"2031/02/03 04:05:06 -07:30"),
    "toml": (toml, (ROOT / "scheduler.toml.example").read_bytes()),
}


def fuzz(name, seconds):
    parse, example = PARSERS[name]

    def attempt(data):
        with contextlib.suppress(UserError, DrmaaException):
            parse(data)

    Path("example").write_bytes(example)
    atheris.Setup([name, f"-max_total_time={seconds}", "-seed=1", "-timeout=30", "-report_slow_units=30", "."], attempt)
    atheris.Fuzz()


def apart(name, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--one", name, seconds]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    said = done.stderr.splitlines()
    print(f"{name}:", "\n".join([*said[-4:], done.stdout[-1500:]]) if done.returncode else said[-1], flush=True)
    return done.returncode


if __name__ == "__main__" and sys.argv[1] == "--one":
    fuzz(*sys.argv[2:])
elif __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(any(list(pool.map(lambda name: apart(name, sys.argv[1]), sys.argv[2:] or PARSERS))))
