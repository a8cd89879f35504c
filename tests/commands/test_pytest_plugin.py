"""`@pytest.mark.mpj` under a plain pytest."""

import re

import pytest

SUITE = """
    import os, time, unittest, mpj, pytest
    pytestmark = pytest.mark.mpj(n=2, mode=os.environ["MODE"])

    @pytest.fixture
    def comm(tmp_path, request):
        from mpi4py import MPI
        assert request.config.getoption("--flavour") == "mint"
        yield MPI.COMM_WORLD
        MPI.COMM_WORLD.barrier()

    def test_one_rank_differs(comm):
        print("said by", comm.rank)
        assert [0, comm.rank] == [0, 0]
        comm.allreduce(1)

    @pytest.mark.parametrize("word", ["a b", "é"])
    @pytest.mark.mpj(n=[1, 3], mode=os.environ["MODE"])
    def test_sizes(comm, word, request):
        assert comm.allgather(word) == [word] * comm.size
        assert f"n={comm.size}" in request.node.name

    def test_skips():
        pytest.skip("not today")

    @pytest.mark.xfail(strict=True)
    def test_known(comm):
        assert comm.rank == 0

    class TestOld(unittest.TestCase):
        def test_case(self):
            self.assertEqual(mpj.context().size, 2)
    """
CONFTEST = "def pytest_addoption(parser): parser.addoption('--flavour')"


def outcomes(result):
    return dict(re.findall(r"(?m)^test_it.py::(.*?) ([A-Z]{4,})", result.out))


@pytest.mark.parametrize("mode", ["process", "thread"])
@pytest.mark.slow
def test_a_suite_with_every_outcome(here, mode):
    here.write("conftest.py", CONFTEST)
    here.write("test_it.py", SUITE)
    words = ["-v", "-W", "error", "--strict-markers", "--flavour", "mint", "--junitxml=all.xml"]
    result = here.command("pytest", *words, env={"MODE": mode})
    found = outcomes(result)
    assert found.pop("test_one_rank_differs") == "FAILED", result.out
    assert (found.pop("test_skips"), found.pop("test_known")) == ("SKIPPED", "XFAIL"), result.out
    assert list(found.values()) == ["PASSED"] * 5, result.out
    for part in ["rank 1 on", "raised AssertionError", "At index 1 diff: 1 != 0", "said by 0"]:
        assert part in result.out
    assert 'tests="8"' in (here.dir / "all.xml").read_text()


@pytest.mark.slow
def test_a_hang_a_crash_and_a_bad_mark_fail_only_their_own_tests(here):
    source = """
        import os, time, pytest
        @pytest.mark.mpj(n=1, timeout=4)
        def test_hangs(): time.sleep(600)
        @pytest.mark.mpj(n=1)
        def test_exits(): os._exit(5)
        @pytest.mark.mpj(size=1)
        def test_bad_mark(): pass
        def test_plain(): assert "MPJ_RANK" not in os.environ
        """
    result = here.command("pytest", "-v", here.write("test_it.py", source))
    assert list(outcomes(result).values()) == ["FAILED"] * 3 + ["PASSED"]
    for part in ["test_it.py:3 in test_hangs: def test_hangs(): time.sleep(600)", "status 5", "no option 'size'"]:
        assert part in result.out


def test_it_works_under_xdist_and_costs_unmarked_suites_one_module(here):
    source = """
        import sys, mpj, pytest
        def test_unmarked(): assert {name for name in sys.modules if name.startswith("mpj.")} == {
            "mpj.pytest_plugin", "mpj.pytest_plugin.hooks"
        }
        @pytest.mark.mpj(n=2)
        def test_marked(): assert mpj.context().size == 2
        """
    result = here.command("pytest", "-n", 1, f"--basetemp={here.home}/base", here.write("test_it.py", source))
    assert "2 passed" in result.out


def test_the_plugins_first_name_still_loads_it(here):
    """pytest refuses any plugin that comes both by -p and by its entry point, so the latter is turned off."""
    source = "import mpj, pytest\n@pytest.mark.mpj(n=2)\ndef test_marked(): assert mpj.context().size == 2"
    words = ["-p", "mpj._pytest", "--strict-markers", here.write("test_it.py", source)]
    result = here.command("pytest", *words, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (result.status, "1 passed" in result.out) == (0, True), result.out + result.err
