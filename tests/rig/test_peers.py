"""The same command lines under Debian's Hydra and Open MPI, and under a link to mpjrun that has their name.

Each rank prints its host, CPUs, folder and variables, and the two launchers must agree on all of it.
"""

import shlex
import shutil

import pytest
from support.sandbox import BIN

pytestmark = pytest.mark.rig

# Stands for ssh. SSH_CONNECTION tells a rank where it is, and Open MPI's daemons need a TMPDIR each.
AGENT = """#!/bin/sh
while :; do case $1 in -o|-p) shift 2;; -*) shift;; *) break;; esac; done
export TMPDIR="$HOME/$1" SSH_CONNECTION="127.0.0.1 1 $1 22"
mkdir -p "$TMPDIR"; shift; exec sh -c "$*"
"""
RANK = """#!/bin/sh
cpus=$(grep Cpus_allowed_list /proc/self/status)
echo "%s on ${SSH_CONNECTION-here}, $cpus, in $PWD, A=${A-} B=${B-} MCA=${OMPI_MCA_btl-}"
"""
FILES = {
    "bare": "@a\n@b\n",
    "again": "@a:2\n@b\n@a:1\n",
    "slots": "@a slots=2\n@b slots=3\n",
    "ranks": "rank 0=@b slot=0\nrank 1=@a slot=0:0\nrank 2=@b slot=0\n",
    "sections": "-n 1 ./rank\n-n 2 ./rank\n",
}
HYDRA = [
    "./rank",
    "-hosts @a,@b -n 5 ./rank",
    "-f again -n 6 ./rank",
    "-f bare -ppn 2 -genv A 1 -n 1 ./rank : -env B 2 -wdir / -n 4 $PWD/rank",
    "-f bare -configfile sections",
    "-n 3 -bind-to core -map-by socket ./rank",
    "HYDRA_HOST_FILE=bare HYDRA_BINDING=hwthread -n 3 ./rank",
    "A=1 B=2 -genv B=3 -n 2 -prepend-rank ./rank",
]
OPEN_MPI = [
    "-H @a,@b -n 5 --oversubscribe --bind-to none -x A=1 --mca btl self ./rank",
    "--hostfile slots -H @b:2,@a --bind-to none ./rank",
    "--hostfile slots -n 8 --oversubscribe --bind-to none ./rank",
    "--hostfile slots -N 2 --rank-by node --bind-to none ./rank",
    "--hostfile slots --map-by ppr:1:socket --bind-to socket ./rank",
    "--hostfile slots --rankfile ranks ./rank",
    "OMPI_MCA_orte_default_hostfile=slots OMPI_MCA_rmaps_base_mapping_policy=node --bind-to none ./rank",
    "--map-by core --tag-output --output-filename log ./rank",
]


def compare(here, peer, settings, line, variables):
    for name, text in FILES.items():
        here.write(name, with_hosts(text))
    here.write("rank", RANK % variables, executable=True)
    agent = here.dir / here.write("agent", AGENT, executable=True)
    (here.home / "mpiexec").symlink_to(BIN / "mpjrun")
    words = shlex.split(with_hosts(line).replace("$PWD", str(here.dir)))
    env = {}
    while "=" in words[0]:
        env.update([words.pop(0).split("=", 1)])
    outcomes = []
    for launcher in (peer, here.home / "mpiexec"):
        result = here.command(launcher, *settings.format(agent).split(), *words, env=env)
        assert result.status == 0, result.err
        files = {path.relative_to(here.dir): path.read_text() for path in here.dir.glob("log/*/*/*")}
        outcomes.append((sorted(result.out.splitlines()), files))
        shutil.rmtree(here.dir / "log", ignore_errors=True)
    assert outcomes[0][0]
    assert outcomes[1] == outcomes[0]


def with_hosts(text):
    return text.replace("@a", "127.0.0.2").replace("@b", "127.0.0.3")


@pytest.mark.parametrize("line", HYDRA)
def test_as_under_hydra(here, line):
    # Hydra takes a host that a file comes back to for a second node, and counts its local ranks apart.
    variables = "$PMI_RANK of $PMI_SIZE" + ", $MPI_LOCALRANKID of $MPI_LOCALNRANKS" * ("again" not in line)
    compare(here, "/usr/bin/mpiexec.hydra", "-iface lo -launcher ssh -launcher-exec {}", line, variables)


@pytest.mark.parametrize("line", OPEN_MPI)
def test_as_under_open_mpi(here, line):
    names = ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    settings = "--allow-run-as-root --mca plm_rsh_agent {} --mca oob_tcp_if_include lo"
    here.env["MPI4PY_MPIABI"] = "openmpi"  # the nearest library is MPICH
    compare(here, "/usr/bin/mpirun.openmpi", settings, line, " ".join(f"$OMPI_COMM_WORLD_{name}" for name in names))
