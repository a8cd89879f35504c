"""What the scan of a program's source says may have changed before each import."""

import textwrap

import pytest

from mpj.rank.sharing.scan import ASSIGNS, CONFIGURES, PROCESS, ExecutionOrder, summarise

CHANGED = {(ASSIGNS, PROCESS)}


def course(main, **modules):
    sources = {"__main__": "import os, sys\n" + textwrap.dedent(main), **modules}
    return ExecutionOrder({name: summarise(source, "") for name, source in sources.items()}, "__main__")


def before_tool(main, **modules):
    """The import of `tool` comes last, unless the program has one."""
    return course(main if "import tool" in main else f"{main}\nimport tool", **modules).before["tool"]


@pytest.mark.parametrize(
    "source",
    [
        "print(os.environ['A'], os.environ.get('B'), 'C' in os.environ, dict(os.environ), os.getenv('D'))",
        "for name in os.environ: print(name)",
        "os.environ['A'] = '1'",
        "os.environ.setdefault('A', '1')",
        "os.environ.update(A='1')",
        "for name in ('A', 'B'): os.environ[name] = '1'",
        "if 'A' not in os.environ: os.environ['A'] = '1'",
        "del os.environ['A']",
        "if __name__ == '__main__':\n    os.environ['A'] = '1'",
        "def main():\n    os.environ['A'] = '1'\n    import tool\nmain()",
        "import tool\nos.environ['A'] = sys.argv[1]",
        "import tool\nos.chdir('..')\nimport tool",
        "def later(): os.chdir('..')\nimport tool\nlater()",
        "sys.argv[0] = 'name'",
        "import mpi4py\nmpi4py.rc.threads = False",
        "from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()",
    ],
)
def test_reads_constant_settings_and_later_changes_leave_an_import_free(source):
    assert before_tool(source) == set()


@pytest.mark.parametrize(
    "source",
    [
        "os.environ['A'] = sys.argv[1]",
        "os.environ['A'] += sys.argv[1]",
        "os.environ |= settings",
        "os.environ.update(settings)",
        "os.environ['A'] = str(os.getpid())",
        "if sys.argv[1:]: os.environ['A'] = '1'",
        "while more(): os.environ['A'] = '1'",
        "try: risky()\nexcept OSError: os.environ['A'] = '1'",
        "try:\n    risky()\n    os.environ['A'] = '1'\nexcept OSError: pass",
        "def choose():\n    if sys.argv[1:]: return\n    os.environ['A'] = '1'\nchoose()",
        "def choose(): os.environ['A'] = '1'\nsys.argv[1:] and choose()",
        "def choose(): os.environ['A'] = '1'\n[choose() for _ in sys.argv[1:]]",
        "env = os.environ\nenv['A'] = '1'",
        "from os import environ as env\nenv['A'] = sys.argv[1]",
        "from os import putenv as put\nput('A', '1')",
        "from os import chdir as cd\ncd('..')",
        "os.putenv('A', '1')",
        "os.chdir('..')",
        "os.sched_setaffinity(0, {0})",
        "sys.modules['base'] = None",
        "def choose(value): os.environ['A'] = value\nchoose(1)",
        "def choose(value): os.environ['A'] = value\nlist(map(choose, sys.argv))",
        "def choose(value=os.chdir('..')): pass",
        "class Setup:\n    def __init__(self): os.chdir('..')\nSetup()",
        "def load():\n    import tool\nos.chdir('..')\nload()",
        "def load():\n    import tool\nregister(load)\nos.chdir('..')",
        "if sys.argv[1:]:\n    import tool\nos.chdir('..')\nimport tool",
        "for turn in range(2):\n    if turn:\n        import tool\n    os.chdir('..')",
    ],
)
def test_a_change_that_may_differ_between_runs_counts_against_an_import(source):
    assert before_tool(source) >= CHANGED


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("import base\nbase.LIMIT = 3", (ASSIGNS, "base")),
        ("import base\nsetattr(base, 'LIMIT', 3)", (ASSIGNS, "base")),
        ("from base import config as c\nc['x'] = 3", (ASSIGNS, "base")),
        ("import base.inner\nbase.inner.configure(3)", (CONFIGURES, "base")),
        ("import base\nwith base.mode(3):\n    import tool", (CONFIGURES, "base")),
        ("import mpi4py\nmpi4py.rc.threads = bool(sys.argv[1:])", (ASSIGNS, "mpi4py")),
        ("import matplotlib\nif sys.argv[1:]: matplotlib.use('agg')", (CONFIGURES, "matplotlib")),
    ],
)
def test_a_change_to_a_package_is_put_down_to_that_package(source, change):
    assert before_tool(source) == {change}


def test_the_users_modules_and_their_functions_are_followed():
    helper = "import os\ndef move(): os.chdir('..')"
    assert before_tool("import own", own="import os\nos.chdir('..')") >= CHANGED
    assert before_tool("import own\nimport tool\nown.move()", own=helper) == set()
    assert before_tool("from own import move as go\ngo()", own=helper) >= CHANGED


@pytest.mark.parametrize("source", ["def (", "\0", "x = " + "1 + " * 5000 + "1"], ids=["syntax", "null", "deep"])
def test_source_that_cannot_be_read_may_change_anything(source):
    assert before_tool("import own", own=source) == CHANGED


def test_only_an_edit_to_imports_or_constant_settings_changes_the_course():
    source = "os.environ['A'] = '1'\nimport tool\nprint(2)"
    first = course(source)
    assert sorted(first.strings) == ["1", "A"]
    assert course("# A remark.\n" + source.replace("2", "3")).order == first.order
    assert course(source.replace("1", "3")).order != first.order
    assert course("import tool\nos.environ['A'] = '1'").order != first.order
    assert course("os.environ.update(A='1')").order != course("os.environ.update(B='1')").order
    assert course("os.environ.update(A='1')").strings == ["1", "A"]
