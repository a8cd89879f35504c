"""From a script's #SBATCH lines and the command line to mpjrun's flags."""

import pytest

from mpj.core.errors import UserError
from mpj.launcher.options import command_line
from mpj.launcher.options.batch import to_batch

G = 2**30


@pytest.fixture
def apply(tmp_path, monkeypatch):
    def apply(*directives, typed="", body="true"):
        lines = [line if line.startswith(("#", " ")) or not line else f"#SBATCH {line}" for line in directives]
        (tmp_path / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, body, ""]))
        line = command_line.parse(["--batch", *typed.split(), "job.sh"])
        batch = to_batch.apply(line)
        own = {name: getattr(line.parts[0].flags, name) for name in ("size", "wdir", "exports")}
        return vars(line.flags) | own | {"tasks_per_rank": batch.tasks_per_rank}

    monkeypatch.chdir(tmp_path)
    return apply


@pytest.mark.parametrize(
    ("directives", "typed", "expected"),
    [
        ("--time=90", "", {"timeout": 5400, "size": 1, "detach": True}),
        ("-t 10:30", "--queue", {"timeout": 630, "detach": False}),
        ("-t1-12", "", {"timeout": 129600}),
        ("--time 5;--time=UNLIMITED", "", {"timeout": 0}),
        ("--time=90 -n 8 -J a", "--timeout 90 -n 2 --name b", {"timeout": 90, "size": 2, "name": "b"}),
        ("--job='two words' -H # -n 3;;## a comment;# SBATCH -n 4;##SBATCH -n 5", "",
         {"name": "two words", "hold": True, "size": 1}),
        ("-N 2-4;--tasks-per-node=3;-c 2;--mem=6G", "", {"size": 6, "nodes": 2, "cpus_per_rank": 2, "memory": 2 * G}),
        ("-c 4 --mem-per-cpu=512", "", {"memory": 2 * G}),
        ("-n 4 --mem=8G", "--mem 1G", {"memory": G}),
        ("-N 4 -n 16", "-n 2", {"size": 2, "nodes": 2}),
        ("-N 1 --ntasks-per-node=4", "-n 8", {"size": 8, "nodes": 2, "per_host": 4}),
        ("-N 1 --ntasks-per-node=4", "-nn 3", {"size": 12, "nodes": 3}),
        ("-n 8 --ntasks-per-node=4", "-nn 1", {"nodes": 1}),
        ("-N 2 --ntasks-per-node=2 --gres=gpu:a100:4", "", {"size": 4, "gpus_per_rank": 2}),
        ("--gpus-per-task=2 --cpus-per-gpu=8", "", {"gpus_per_rank": 2, "cpus_per_rank": 16}),
        ("--gres gpu:v100", "", {"gpus_per_rank": 1}),
        ("-n 8 -G 1 --mem=8G", "",
         {"size": 1, "cpus_per_rank": 8, "gpus_per_rank": 1, "memory": 8 * G, "tasks_per_rank": 8}),
        ("-w n[1-2] -x n3", "", {"require": ["n1,n2"], "exclude": ["n3"], "nodes": 2, "size": 2}),
        ("-d afterok:3:4,afterany:5", "", {"after": [["3", "4"]], "after_any": [["5"]]}),
        ("-d afterok:3", "--after-any 9", {"after": [], "after_any": [["9"]]}),
        ("--nice --export=ALL,A=1", "-x A=2", {"priority": -100, "exports": ["A=1", "A=2"]}),
        ("-D run -o %x.%A_%a.50%", "",
         {"wdir": "run", **dict.fromkeys(["out_pattern", "err_pattern"], "run/job.sh.%j_%a.50%%")}),
        ("-o a -e b", "-outfile-pattern c", {"out_pattern": "c", "err_pattern": "b"}),
    ],
)  # fmt: skip
def test_directives_fill_in_what_the_command_line_leaves_out(apply, capsys, directives, typed, expected):
    flags = apply(*directives.split(";"), typed=typed)
    assert {name: flags[name] for name in expected} == expected
    assert capsys.readouterr().err == ""


def test_whatever_is_not_obeyed_is_named(apply, capsys):
    body = "A=1 srun ./a $SLURM_JOB_NODELIST ${SLURM_X:-1} $SLURM_NTASKS\n#SBATCH -n 9"
    flags = apply("-p long --exclusive -n 2", "--mem=0 -d singleton", "  #SBATCH -c 2", "#PBS -l x", body=body)
    assert (flags["size"], flags["cpus_per_rank"], flags["memory"]) == (2, None, None)
    assert [line.removeprefix("mpjrun: job.sh: ") for line in capsys.readouterr().err.splitlines()] == [
        "ignoring #SBATCH -p long (line 2), --exclusive (line 2), --mem=0 (line 3), -d singleton (line 3), "
        "-c 2 (line 4, as it is indented), -n 9 (line 7, after the first command)",
        "ignoring its #PBS lines; write them as #SBATCH lines or as flags",
        "it calls srun, which knows nothing of this job; call mpjrun there",
        "nothing sets SLURM_JOB_NODELIST",
    ]


def test_gpus_are_taken_from_a_list_of_resources_that_is_named_for_the_rest(apply, capsys):
    assert apply("--gres=lscratch:10,gpu:2")["gpus_per_rank"] == 2
    assert "--gres=lscratch:10,gpu:2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("directive", "message"),
    [
        ("-n $N", "job.sh:2: #SBATCH: -n .N: .* no variable is expanded"),
        ("--time=soon", "job.sh:2: .*expected minutes"),
        ("-J 'open", "job.sh:2: .*No closing quotation"),
        ("--output", "it needs a value"),
        ("-N 2 -n 3 -G 1", "cannot be divided evenly"),
        ("-J " + "x" * 10**6, "longer than 10,000"),
        ("\n" * (5 << 20), "past the limit of 4 MiB"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_directive_is_refused_with_its_line(apply, directive, message):
    with pytest.raises(UserError, match=message):
        apply(directive)
