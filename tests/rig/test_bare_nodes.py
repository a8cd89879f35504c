"""From nodes that have only ssh and python3 to a job's results, as an ordinary user."""

import pytest
from support.bare_nodes import USER, BareNodes
from support.wheels import make_wheel

pytestmark = pytest.mark.rig

APP = """
import os
import numpy as np
from mpi4py import MPI

def main():
    world, total = MPI.COMM_WORLD, np.empty(100_000)
    world.Allreduce(np.ones(len(total)), total)
    print(MPI.Get_processor_name(), os.getuid(), int(total[-1]))
    np.savetxt(f"results/{world.rank}.txt", total[:1], "%d")
"""


def test_a_wheel_that_needs_numpy_runs_after_two_commands():
    with BareNodes() as nodes:
        laptop = nodes.laptop
        wheel = make_wheel(laptop.dir, {"app.py": APP}, metadata="Requires-Dist: numpy\n")
        laptop.write(".gitignore", "results/\n")
        (laptop.dir / "results").mkdir()
        job = ["-f", "machines", "-n", 6, "--install", "--fetch", "out", wheel.name]
        expected = [f"rig{number} {USER} 6" for number in (1, 1, 2, 2, 3, 3)]
        assert "mpjboot --install" in laptop.run(*job).refusal(125)

        booted = laptop.command("mpjboot", "--install", "machines")
        assert (booted.status, booted.out.count("started")) == (0, 3), booted
        result = laptop.run(*job)
        assert (result.status, sorted(result.out.splitlines())) == (0, expected), result
        fetched = {str(path.relative_to(laptop.dir)): path.read_text() for path in laptop.dir.glob("out/*/*")}
        assert fetched == {f"out/results/{rank}.txt": "6\n" for rank in range(6)}
        assert [list(kept.iterdir()) for kept in nodes.rig.folder.glob("rig?/state/mpj/outputs")] == [[]] * 3

        assert laptop.command("ssh", "rig2", ".local/bin/mpjrun", "-n", 1, "hostname").lines == ["rig2"]
        assert laptop.command("mpjhalt", "machines").status == 0
        result = laptop.run(*job)  # over plain ssh
        assert (result.status, sorted(result.out.splitlines())) == (0, expected), result
