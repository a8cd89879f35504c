"""Ranks' titles, breakpoints with no input, and profiles."""

import json
import sys

import pytest

TITLE = """
    import json, os, sys
    def proc(name):
        return open(f"/proc/{name}").read().rstrip("\\0\\n").split("\\0")
    variables = dict(pair.split("=", 1) for pair in proc("self/environ"))
    seen = proc("self/cmdline"), proc("thread-self/comm"), sys.argv, sys.orig_argv[1:], variables["MPJ_RANK"]
    print(json.dumps([*seen, "TEST_MARK" in variables]))
    """


@pytest.mark.parametrize("flags", [[], ["--no-preload"], ["--mode", "thread"]], ids=str)
def test_a_rank_shows_its_number_and_program(here, flags):
    words = [here.write("a_long_name_for_top.py", TITLE), "two words", "x" * 5000]
    lines = here.run(*flags, "-n", 2, "python", "-u", *words).lines
    assert len(lines) == 2
    for rank, line in enumerate(lines):
        label, first = ("ranks 0-1", 0) if "thread" in flags else (f"rank {rank}", rank)
        title = [f"{label}: python", "-u", *words]
        assert json.loads(line) == [title, [f"a_long_name_f:{rank}"], words, ["-u", *words], str(first), True]


def test_a_title_is_cut_where_the_kernel_will_not_move_it(here):
    source = """
        from mpj.host import titles
        titles._PR_SET_MM_MAP = 999
        before = [open(f"/proc/self/{name}").read() for name in ("cmdline", "environ")]
        titles.set_command(["rank 3: python", "x" * 5000], with_variables=True)
        after = [open(f"/proc/self/{name}").read() for name in ("cmdline", "environ")]
        print(after[0].startswith("rank 3: python\\0x"), len(after[0]) == len(before[0]), after[1] == before[1])
        """
    assert here.command(sys.executable, here.write("app.py", source)).lines == ["True True True"]


@pytest.mark.parametrize("mode", ["process", "thread"])
def test_a_rank_with_no_input_passes_over_breakpoints_and_names_the_flag(here, mode):
    source = "for _ in range(2):\n    breakpoint()\nimport pdb; pdb.set_trace()\nprint('on')"
    result = here.python(2, source, "--mode", mode, input=b"p 6 * 7\nc\nc\nc\n")
    assert (result.status, result.out.count("on\n"), result.out.count("42")) == (0, 2, 1)
    assert result.err.splitlines() == [
        f"mpjrun: rank 1 has no input, so it passes over the breakpoint at app.py:{line}; "
        "to stop there, run `mpjrun --debug-rank 1` in a terminal"
        for line in (2, 3)
    ]
    empty = here.python(1, source, "--mode", mode, input=b"")
    assert (empty.status, "--debug-rank 0" in empty.err, empty.out.endswith("on\n")) == (0, True, True)
