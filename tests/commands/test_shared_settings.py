"""Programs that make settings before their imports, which shared imports must obey as fresh ones do."""

import pytest
from support.learning import install, install_native, like_fresh, run

READER = "import os\nCOLOUR = os.environ.get('COLOUR')"
NATIVE_READER = 'char *size = getenv("TOOL_SIZE"); value = size ? atoi(size) : 0;'
# The scan does not read installed code, so it cannot foresee this change.
SETTER = "import os\ndef choose(name, words):\n    os.environ.update({name: word for word in words})"


def test_imports_are_shared_wherever_the_program_makes_them(here):
    install(here, tried="", inner="", later="", reader=READER)
    source = """
        import os, sys
        os.environ["COLOUR"] = "red"
        print("hello", [name for name in ("tried", "inner", "reader", "later") if name in sys.modules])
        try:
            import tried, absent
        except ImportError as error:
            print(error)
        def main():
            import inner, reader
            print(reader.COLOUR, "later" in sys.modules)
            from mpi4py import MPI
            print(MPI.COMM_WORLD.allreduce(1))
            import later
        if __name__ == "__main__":
            main()
        """
    here.write("app.py", source)
    assert like_fresh(here).shared >= {"tried", "inner", "reader", "later", "mpi4py.MPI"}
    here.write("app.py", source.replace('"red"', '"blue"'))
    assert "blue False" in run(here).out


@pytest.mark.parametrize(
    "setting",
    [
        "os.environ['TOOL_SIZE'] = (sys.argv + ['0'])[1]",
        "if sys.argv[1:]: os.environ['TOOL_SIZE'] = '5'",
        "if sys.argv[1:]: os.putenv('TOOL_SIZE', '5')",
    ],
    ids=["variable", "conditional", "putenv"],
)
def test_an_import_after_a_setting_that_may_differ_is_left_to_the_ranks(here, setting):
    install_native(here, "tool", NATIVE_READER)
    here.write("app.py", f"import os, sys, mpi4py.MPI\nprint('up')\n{setting}\nimport tool\nprint(tool.VALUE)")
    assert run(here).out == ["0", "0", "up", "up"]
    last = run(here, program=["app.py", "5"])
    assert (last.out, last.shared) == (["5", "5", "up", "up"], {"mpi4py", "mpi4py.MPI"})


def test_a_setting_made_from_the_rank_reaches_each_ranks_import(here):
    install(here, reader=READER)
    here.write("app.py", "import os\nos.environ['COLOUR'] = os.getenv('MPJ_RANK')\nimport reader\nprint(reader.COLOUR)")
    assert like_fresh(here, times=2).out == ["0", "1"]


def choosing(box, variable, first, module, shown):
    """A program that has shared `module`, and that sets the variable by a library's call if it gets an argument."""
    install(box, setter=SETTER, reader=READER)
    lines = ["import sys, setter", first, f"setter.choose({variable!r}, sys.argv[1:])", f"import {module}"]
    box.write("app.py", "\n".join([*lines, f"print({module}.{shown})"]))
    assert run(box).out
    assert module in run(box).shared


def test_after_an_unforeseen_setting_pure_python_is_imported_anew(here):
    choosing(here, "COLOUR", "print('up')", "reader", "COLOUR")
    assert run(here, program=["app.py", "red"]).out == ["red", "red", "up", "up"]


def test_after_an_unforeseen_setting_a_rank_that_has_done_nothing_starts_over(here):
    install_native(here, "tool", NATIVE_READER)
    choosing(here, "TOOL_SIZE", "", "tool", "VALUE")
    assert run(here, program=["app.py", "5"]).out == ["5", "5"]


@pytest.mark.parametrize(
    "act", ["print('up')", "with open('log', 'a') as log: log.write('up\\n')", "from mpi4py import MPI"]
)
@pytest.mark.slow
def test_after_an_unforeseen_setting_a_rank_that_has_acted_stops_and_the_next_run_is_right(here, act):
    install_native(here, "tool", NATIVE_READER)
    choosing(here, "TOOL_SIZE", act, "tool", "VALUE")
    stopped = run(here, ranks=2, program=["app.py", "5"])
    status, out, _, log = stopped.seen
    assert status and "TOOL_SIZE has changed" in stopped.said and "run the job again" in stopped.said
    assert out + log in ([], ["up"], ["up", "up"])
    assert run(here, program=["app.py", "5"]).out[:2] == ["5", "5"]


def test_a_module_that_the_program_puts_in_place_is_the_one_that_is_used(here):
    install(here, base="WORD = 'installed'", tool="from base import WORD")
    here.write("other/base.py", "WORD = 'other'")
    source = """
        import sys, types
        if "stub" in sys.argv:
            sys.modules.setdefault("base", types.SimpleNamespace(WORD="stub"))
        if "path" in sys.argv:
            sys.path.insert(0, "other")
        import tool
        print(tool.WORD)
        """
    here.write("app.py", source)
    for word, shown in [("stub", "stub"), ("path", "other")]:
        assert run(here).out == ["installed"] * 2
        assert run(here, program=["app.py", word]).out == [shown] * 2
