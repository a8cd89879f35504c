"""Writes samples/ with the mpjrun that this interpreter has installed. The stored ones come from commit 9d6c4f0:

    mkdir old && git archive 9d6c4f0 | tar -x -C old
    python3 -m venv old/venv && old/venv/bin/pip install ./old
    PYTHONPATH=tests old/venv/bin/python tests/compatibility/make_samples.py

Do not remake them to get a test to pass: they stand for what users have on disk. Words such as @WORK@ replace what
differs from machine to machine. The key is a throwaway.
"""

import contextlib
import itertools
import json
import shutil
import sqlite3
import tempfile
import typing
from pathlib import Path

import msgspec
from msgspec import inspect
from support.loopback import HOSTS, Daemons
from support.samples import SAMPLES, placeholders
from support.sandbox import BIN, Sandbox, wait_until
from support.scheduling import Scheduler
from support.wheels import make_wheel

from mpj.core import messages
from mpj.core.spec import JobSpec
from mpj.net import frames, records
from mpj.scheduler import protocol

APP = 'import os\n\n\ndef main():\n    print(os.environ["WORD"], __file__)\n'
SETTINGS = """
keep_days = 100000
max_time = 600
redirects."default.ann" = "lab.batch"
preemption = {min_wait = 100, rounds = 0}
locality = {node_wait = 5}
groups.lab = {weight = 3, pools.batch = {mode = "fair", min = 1, max = 4, preemptable = false}}
"""


def example(kind, name, numbers, member=0):
    """A value in which every field is set, and differs from its neighbours."""

    def of(kind, name=name):
        return example(kind, name, numbers)

    match kind:
        case inspect.StructType():
            values = {field.name: example(field.type, field.name, numbers, member) for field in kind.fields}
            return kind.cls(**values)
        case inspect.UnionType():
            return of([each for each in kind.types if not isinstance(each, inspect.NoneType)][member])
        case inspect.ListType():
            return [of(kind.item_type)]
        case inspect.TupleType():
            return tuple(map(of, kind.item_types))
        case inspect.DictType():
            return {of(kind.key_type): of(kind.value_type)}
        case inspect.LiteralType():
            return kind.values[-1]
        case inspect.StrType() if name == "spec_json":
            return messages.Start.pack(of(inspect.type_info(JobSpec)))
    number = next(numbers)
    plain = {"Str": name, "Bytes": name.encode(), "Int": number, "Float": number + 0.5, "Bool": number % 2 == 0}
    return plain[type(kind).__name__.removesuffix("Type")]


def examples(union):
    for kind in typing.get_args(union):
        for member in range(3 if kind is messages.Question else 1):  # one for each thing that it can be about
            yield example(inspect.type_info(kind), "", itertools.count(1), member)


def write_messages():
    with (SAMPLES / "admin_messages.jsonl").open("w") as file:
        for message in examples(messages.Message):
            if type(message).__name__ not in ("Ask", "Watch", "DaemonReport", "Refused", "Beat"):
                continue
            fields = [field.encode_name for field in msgspec.structs.fields(message)]
            sample = {"tag": type(message).__name__, "fields": fields, "frame": frames.encode(message).hex()}
            print(json.dumps(sample), file=file)
    for name, union in [("questions", protocol.Question), ("answers", protocol.Answer)]:
        of_jobs = ("Request", "Renew", "Release", "Relayed", "Offer", "Relay", "Problem")
        kept = [message for message in examples(union) if type(message).__name__ in of_jobs]
        (SAMPLES / f"scheduler_{name}.jsonl").write_bytes(b"".join(map(records.encode, kept)))


def fill_queue(box, queue, wheel):
    """The scheduler is killed with a job in every state. Job 2 then ends with nobody to tell."""
    queue.ctl("wait", queue.detach("--name", "ended", "echo", "history"))
    script = "touch up$MPJ_RANK; until [ -e go ]; do sleep 0.1; done; exit 7"
    queue.detach("--name", "running", "-n", 4, "sh", "-c", script)
    wait_until(lambda: len(list(box.dir.glob("up?"))) == 4)
    queue.detach("--name", "waiting", "-n", 3, "-x", "WORD=stored", "-l", "--report", "later.json", wheel)
    box.write("project/data.txt", "shipped\n")
    box.write("project/show.py", "print(open('data.txt').read(), end='')")
    queue.detach("--name", "held", "--hold", "--priority", 5, "--ship", "-n", 2, "show.py", cwd=box.dir / "project")
    attached = box.start("--queue", "--name", "attached", "true")
    queue.until(5, "waiting")
    queue.kill()
    attached.kill()
    box.write("go", "")


def write_files(box, daemons):
    daemons.attach(box)
    box.env["USER"] = "ann"
    wheel = make_wheel(box.dir, {"app.py": APP}).name
    assert box.run("-x", "WORD=cached", "-n", 1, wheel).status == 0
    box.run("--report", "report.json", "--keep-going", "-n", 2, "sh", "-c", "exit $((MPJ_RANK * 3))")
    state = box.home / ".local/state/mpj/queue"
    with Scheduler(box, daemons, SETTINGS) as queue:
        fill_queue(box, queue, wheel)
    wait_until((state / "jobs/2/report-1").exists)

    with contextlib.closing(sqlite3.connect(state / "queue.db")) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        (boot,) = db.execute("SELECT job ->> 'boot' FROM jobs WHERE number = 1").fetchone()
        dump = "\n".join([*db.iterdump(), f"PRAGMA user_version = {version};\n"]).replace(boot, "an earlier boot")
    for word, value in placeholders(box, daemons).items():
        dump = dump.replace(value, word)
    (SAMPLES / "queue.sql").write_text(dump)
    (SAMPLES / "scheduler.toml").write_text(queue.config.read_text().replace(str(daemons.port), "@PORT@"))
    shutil.copytree(state, SAMPLES / "queue", ignore=shutil.ignore_patterns("queue.db*", "lock"))
    cache = daemons.box.home / HOSTS[0] / "mpj/code-1"
    shutil.copytree(cache, SAMPLES / "cache/code-1", ignore=shutil.ignore_patterns("__pycache__"))
    for script in SAMPLES.glob("cache/*/*/scripts/*"):
        script.write_text(script.read_text().replace(str(BIN), "@BIN@"))
    for path in (daemons.box.home / ".config/mpj/cluster.key", box.dir / "report.json", box.dir / wheel):
        shutil.copy(path, SAMPLES)


if __name__ == "__main__":
    shutil.rmtree(SAMPLES, ignore_errors=True)
    SAMPLES.mkdir()
    write_messages()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Sandbox(Path(folder))) as box,
        Daemons(Path(folder, "daemons")) as daemons,
    ):
        write_files(box, daemons)
