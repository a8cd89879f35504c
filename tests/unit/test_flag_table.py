"""What follows from the table of flags, and what is left of a peer's dialect once the flags have been read."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import asdict

from mpj.flags.table import FLAGS, Options
from mpj.launcher.options import command_line, to_request
from mpj.launcher.options.placement import to_placement
from mpj.scheduler.stored_job import StoredJob

AS_MPIEXEC = {
    "forwarded_signals": ["SIGINT", "SIGQUIT"],
    "obey_shebang": True,
    "prefer_terminal": True,
    "always_serve_pmix": True,
    "always_set_universe": True,
}


def request(drop_in):
    line = command_line.parse(["--mpi", "mpich", "-n", "2", "true"], drop_in)
    return to_request.build(line, to_placement.build(line))


def test_no_topic_hides_a_flag_of_another():
    declared = [name for topic in Options.__bases__ for name, value in vars(topic).items() if value in FLAGS]
    assert len(set(declared)) == len(FLAGS)


def test_a_flag_given_as_zero_counts_as_given():
    options = command_line.parse(["--debug-rank", "0", "true"]).flags
    assert [flag.name for flag in FLAGS if options.has(flag)] == ["debug_rank"]


def test_the_name_mpiexec_becomes_plain_settings():
    plain, drop_in = asdict(request(False).spec), asdict(request(True).spec)
    assert {name: value for name, value in drop_in.items() if value != plain[name]} == AS_MPIEXEC


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("drop_in", [False, True])
def test_a_job_stored_with_drop_in_keeps_its_meaning(version, drop_in):
    today = StoredJob.of(request(drop_in))
    stored = json.loads(today.pack()) | {"version": version}
    stored["spec"] = {name: value for name, value in stored["spec"].items() if name not in AS_MPIEXEC}
    stored["spec"]["drop_in"] = drop_in
    read = StoredJob.unpack(json.dumps(stored))
    assert read.spec == today.spec
    assert StoredJob.unpack(read.pack()).spec == today.spec


@pytest.mark.parametrize(
    ("words", "modules"),
    [
        ("-n 4 --warm -l app.py", ["scanner"]),
        ("--mem 1G --nnodes 1 --warm app.py", ["flag", "peer_flags", "scanner", "table"]),
    ],
)
def test_the_thin_client_loads_no_parser_of_values(words, modules):
    script = (
        "import sys; from mpj.warm import client; before = set(sys.modules); assert client.is_wanted(sys.argv[1:]); "
        "print(*sorted(sys.modules.keys() - before))"
    )
    command = [sys.executable, "-I", "-c", script, *words.split()]
    loaded = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    assert loaded.split() == ["mpj.flags", *(f"mpj.flags.{name}" for name in modules)]
