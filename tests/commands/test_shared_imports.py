"""Installed packages that misbehave as they are imported. Harmless ones are shared, and no rank can tell."""

import pytest
from support.learning import SITE, WARM, install, install_native, like_fresh, run
from support.terminal import Terminal

PRELUDE = "import os, sys\nVALUE = None\n"
NOTE = "with open('log', 'a') as log: log.write(__name__ + '\\n')"


def importing(box, packages, native=()):
    """A program that imports each package, and prints an expression in which `it` is the package's VALUE."""
    install(box, **{name: PRELUDE + source for name, (source, _) in packages.items() if name not in native})
    lines = ["import os, signal, sys, threading, time", "from mpi4py import MPI", "world = MPI.COMM_WORLD"]
    lines += ["began = time.time_ns()", "def distinct(value): return len(set(world.allgather(value)))"]
    for name, (source, shown) in packages.items():
        if name in native:
            install_native(box, name, source)
        lines += [f"import {name}", f"it = {name}.VALUE", f"print(world.rank, '{name}', {shown})"]
    box.write("app.py", "\n".join(lines))


ACTING = {
    "prints": ("print('hello')", "it"),
    "prints_errors": ("print('oh', file=sys.stderr)", "it"),
    "writes_bytes": ("os.write(1, b'raw\\n')", "it"),
    "writes_buffer": ("sys.stdout.buffer.write(b'buffered\\n')", "it"),
    "warns": ("import warnings; warnings.warn('old')", "it"),
    "logs": ("import logging; logging.getLogger('logs').error('bad')", "it"),
    "appends": (NOTE, "it"),
    "appends_raw": ("fd = os.open('log', os.O_WRONLY | os.O_APPEND); os.write(fd, b'raw\\n'); os.close(fd)", "it"),
    "runs": ("os.system('echo command >> log')", "it"),
    "asks": ("import subprocess; VALUE = subprocess.getoutput('echo $MPJ_RANK')", "it"),
    "threads": (
        "import threading; (VALUE := threading.Thread(target=threading.Event().wait, daemon=True)).start()",
        "it.is_alive()",
    ),
    "keeps_file": ("VALUE = open(__file__)", "it.readline().strip()"),
    "keeps_child": ("import subprocess; VALUE = subprocess.Popen(['sh', '-c', 'exit 3'])", "it.wait(60)"),
    "handles": ("import signal; signal.signal(signal.SIGUSR1, print)", "signal.getsignal(signal.SIGUSR1)"),
    "blocks": (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])",
        "signal.pthread_sigmask(0, [])",
    ),
    "masks": ("os.umask(0o77)", "os.umask(0o22)"),
    "recurses": ("sys.setrecursionlimit(4321)", "sys.getrecursionlimit()"),
    "configures": ("import logging; logging.root.setLevel(5)", "sys.modules['logging'].root.level"),
    "rounds": ("import decimal; decimal.getcontext().prec = 3; VALUE = decimal.Decimal", "it(1) / 3"),
    "maps": ("import mmap; VALUE = mmap.mmap(-1, 8)", "it.write_byte(world.rank), world.Barrier(), it[0]"),
    "locks": ("import multiprocessing; VALUE = multiprocessing.Lock()", "it.acquire(False)"),
    "needs_one": ("import prints", "it"),
    "c_prints": ('printf("from C\\n"); fflush(stdout);', "it"),
    "c_threads": ("pthread_t thread; pthread_create(&thread, 0, idle, 0);", "it"),
    "moves": ("os.chdir('site-packages')", "os.getcwd()"),
}


def test_an_import_that_acts_does_so_once_in_each_rank(here):
    importing(here, {"quiet": ("VALUE = 1", "it"), **ACTING}, native=["c_prints", "c_threads"])
    last = like_fresh(here)
    assert last.seen[3] == ["appends"] * 2 + ["command"] * 2 + ["raw"] * 2
    assert last.shared >= {"quiet", "mpi4py.MPI"}
    assert ACTING.keys() - last.refused.keys() == set()


READING = {
    "rank": ("VALUE = os.environ['MPJ_RANK']", "it"),
    "rank_bytes": ("VALUE = os.getenvb(b'MPJ_LOCAL_RANK')", "it"),
    "rank_in_copy": ("VALUE = dict(os.environ)['MPJ_RANK']", "it"),
    "whole_copy": ("VALUE = os.environ.copy()", "it['MPJ_RANK']"),
    "rank_in_scan": ("VALUE = [v for k, v in os.environ.items() if k.endswith('J_RANK')]", "it"),
    "pid": ("VALUE = os.getpid()", "it == os.getpid()"),
    "pid_in_text": ("VALUE = f'scratch-{os.getpid()}-' + 'x' * 300", "str(os.getpid()) in it"),
    "pid_deep": ("VALUE = [[[[[os.getpid()]]]]]", "it[0][0][0][0][0] == os.getpid()"),
    "pid_in_object": ("import string; VALUE = string.Template(str(os.getpid()))", "it.template == str(os.getpid())"),
    "clock": ("import time; VALUE = time.time_ns()", "it >= began"),
    "date": ("import datetime; VALUE = datetime.datetime.now()", "it.timestamp() >= began / 1e9"),
    "arguments": ("VALUE = sys.argv[1:]", "it"),
    "reads_input": ("VALUE = sys.stdin.readline()", "repr(it)"),
    "reads_bytes": ("VALUE = os.read(0, 0)", "it"),
    "entropy": ("VALUE = os.urandom(8)", "distinct(it)"),
    "unique": ("import uuid; VALUE = uuid.uuid4()", "distinct(it)"),
    "secret": ("import secrets; VALUE = secrets.token_hex()", "distinct(it)"),
    "draws": ("import random; VALUE = random.random()", "distinct(it)"),
    "draws_own": ("import random; VALUE = random.Random().random()", "distinct(it)"),
    "shuffles": ("import random; random.Random().shuffle(VALUE := list(range(30)))", "distinct(str(it))"),
    "program": ("VALUE = getattr(sys.modules['__main__'], '__file__', '')[-6:]", "it"),
    "seeds": ("import random; random.seed(1); VALUE = random.random", "it()"),
    "c_rank": ('char *rank = getenv("MPJ_RANK"); value = rank ? atoi(rank) : 0;', "it"),
    "c_pid": ("value = getpid();", "it == os.getpid()"),
    "calls_mpi": ("import quiet_too\nfrom mpi4py import MPI\nVALUE = MPI.COMM_WORLD.rank", "it"),
}


@pytest.mark.slow
def test_an_import_that_reads_what_differs_between_ranks_gets_each_ranks_own(here):
    install(here, quiet_too="")
    here.env |= {f"FILLER_{number}": "x" for number in range(80)}
    importing(here, READING, native=["c_rank", "c_pid"])
    last = like_fresh(here, program=["app.py", "one"], input=b"typed\n")
    assert last.shared >= {"quiet_too", "mpi4py.MPI"}
    assert READING.keys() - last.refused.keys() == {"reads_bytes"}
    like_fresh(here, times=1, program=["app.py", "two"], input=b"other\n")


HARMLESS = {
    "generator": ("import random; VALUE = random.Random()", "distinct(it.random())"),
    "seeded": ("import random; VALUE = random.Random(5)", "it.random()"),
    "np_generator": ("import numpy.random; VALUE = numpy.random.default_rng()", "distinct(it.random())"),
    "np_legacy": ("import numpy.random; VALUE = numpy.random.RandomState()", "distinct(it.rand())"),
    "np_seeded": ("import numpy.random; VALUE = numpy.random.default_rng(5)", "it.random()"),
    "np_global": ("import numpy.random; VALUE = numpy.random.rand", "distinct(it())"),
    "at_exit": ("import atexit; atexit.register(print, 'goodbye')", "it"),
    "at_fork": ("VALUE = []; os.register_at_fork(after_in_child=lambda: VALUE.append(1))", "it"),
    "sets_variable": ("os.environ['SET_BY_IMPORT'] = 'yes'", "os.environ['SET_BY_IMPORT']"),
    "reads_variable": ("VALUE = os.environ.get('COLOUR')", "it"),
    "uses_mpi": ("from mpi4py import MPI; VALUE = MPI.COMM_WORLD", "it.allreduce(1)"),
    "main_thread": ("import threading; VALUE = threading.main_thread()", "it.native_id == os.getpid()"),
    "optional": ("try: import absent\nexcept ImportError: VALUE = 'without'", "it"),
    "c_plain": ("value = 7;", "it"),
}


@pytest.mark.parametrize("flags", [[], ["--warm"]], ids=["cold", "warm"])
@pytest.mark.slow
def test_harmless_imports_are_shared_and_random_streams_stay_independent(here, flags):
    importing(here, HARMLESS, native=["c_plain"])
    last = like_fresh(here, *flags, env={"COLOUR": "red"})
    assert last.shared >= {*HARMLESS, "numpy", "mpi4py.MPI"}, last.said
    assert (WARM in last.said) == bool(flags)
    assert {"0 np_generator 2", "0 generator 2", "0 main_thread True"} <= set(last.out)
    assert "0 reads_variable blue" in run(here, *flags, env={"COLOUR": "blue"}).out


PATCHER = """
    import atexit, builtins, json, os, sys, warnings, base
    import os.path
    atexit.register(print, "goodbye")
    os.environ["PATCHED"] = "yes"
    base.WORD = "patched"
    base.REGISTRY["patcher"] = 1
    base.Thing.extra = 1
    base.register("called")
    json.JSONEncoder.item_separator = ";"
    builtins.everywhere = 1
    warnings.filterwarnings("ignore", "patched")
    sys.excepthook = print
    os.patched = os.path.patched = 1
    """


def test_what_an_import_changes_elsewhere_is_unseen_until_the_program_makes_it(here):
    base = "WORD, REGISTRY, CALLS = 'plain', {}, []\nregister = CALLS.append\nclass Thing: pass"
    install(here, base=base, patcher=PATCHER)
    source = """
        import builtins, json, os, sys, warnings
        import base
        def show(when):
            print(when, "patcher" in sys.modules, os.environ.get("PATCHED"), base.WORD, base.REGISTRY, base.CALLS)
            print(when, hasattr(base.Thing, "extra"), json.JSONEncoder().encode([1, 2]), "everywhere" in dir(builtins))
            print(when, len(warnings.filters), sys.excepthook, hasattr(os, "patched"), hasattr(os.path, "patched"))
        show("before")
        if sys.argv[1:]:
            import patcher
        show("after")
        """
    here.write("app.py", source)
    assert "patcher" in like_fresh(here, program=["app.py", "patch"]).shared
    assert "patcher" in like_fresh(here, times=1).shared


def test_the_users_own_code_is_never_shared(here):
    install(here, plugs="import own", clean="")
    here.write("own.py", "print('own')")
    here.write("project/editable/__init__.py", "WORD = 'one'")
    here.write("app.py", "import clean, editable, plugs\nprint(editable.WORD)")
    here.env["PYTHONPATH"] += f":{here.dir}/project"
    last = like_fresh(here, times=2)
    assert (last.shared, last.refused["editable"]) == ({"clean"}, "is the program's own")
    assert last.refused["plugs"] == "imports own, which is the program's own"


def test_an_import_that_raises_does_so_in_each_rank(here):
    install(here, clean="", broken="import clean\nraise OSError('no device')")
    here.write("app.py", "import traceback\ntry: import broken\nexcept OSError: print(traceback.format_exc())")
    assert "OSError: no device" in like_fresh(here).out


@pytest.mark.parametrize("flags", [[], ["--warm"]], ids=["cold", "warm"])
@pytest.mark.slow
def test_a_change_between_runs_is_seen_at_once(here, flags):
    def says(word):
        assert run(here, *flags, ranks=2).out == [word] * 2

    install(here, tool="from .part import WORD\nWORD += open('settings').read()")
    here.write(f"{SITE}/tool/part.py", "WORD = 'a'")
    here.write("settings", "1")
    here.write("app.py", "import tool\nprint(tool.WORD)")
    last = like_fresh(here, *flags)
    assert (last.shared, WARM in last.said) == ({"tool"}, bool(flags))
    here.write("settings", "2")
    says("a2")
    says("a2")
    here.write(f"{SITE}/tool/part.py", "WORD = 'bb'")
    says("bb2")
    says("bb2")
    here.write("tool.py", "WORD = 'mine'")
    says("mine")
    (here.dir / "tool.py").unlink()
    says("bb2")
    install(here, tool=f"WORD = 'upgraded'\n{NOTE}")
    assert run(here, *flags).seen == (0, ["upgraded"] * 2, [], ["tool"] * 2)


def test_a_file_that_the_program_writes_is_read_after_that(here):
    install(here, tool="import os\nWORD = open('settings').read()")
    here.write("settings", "old")
    source = """
        import pathlib, sys
        if sys.argv[1:]:
            pathlib.Path("settings").write_text(sys.argv[1])
        import tool
        print(tool.WORD)
        """
    here.write("app.py", source)
    assert like_fresh(here, ranks=1).shared == {"tool"}
    assert run(here, ranks=1, program=["app.py", "new"]).out == ["new"]


def test_an_import_counts_the_cpus_of_its_own_rank(here):
    install(here, counts="import os\nN = len(os.sched_getaffinity(0))")
    install(here, which="import os\nCPUS = os.sched_getaffinity(0)")
    source = """
        import ctypes, os
        import numpy, counts, which
        blas = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "openblas" in line))
        print(counts.N, which.CPUS == os.sched_getaffinity(0), blas.scipy_openblas_get_num_threads64_())
        """
    here.write("app.py", source)
    last = like_fresh(here, "--bind-to", "core", env={"OMP_NUM_THREADS": "2"})
    assert last.shared >= {"numpy"}


def test_a_damaged_or_unwritable_cache_costs_only_time(here):
    install(here, tool="WORD = 'a'")
    here.write("app.py", "import tool\nprint(tool.WORD)")
    assert like_fresh(here, times=2).shared == {"tool"}
    (profile,) = here.home.glob(".cache/mpj/imports-*/*")
    profile.write_bytes(profile.read_bytes()[:-9])
    assert [(each.out, each.shared) for each in (run(here), run(here))] == [
        (["a", "a"], {"nothing"}),
        (["a", "a"], {"tool"}),
    ]
    assert like_fresh(here, times=2, env={"XDG_CACHE_HOME": str(here.dir / "app.py")}).shared == {"nothing"}


def test_a_terminal_is_told_of_warm_starts_once_for_a_slow_program(here):
    install(here, slow="import time\ntime.sleep(1.05)")
    here.write("app.py", "import slow")
    with Terminal(here) as terminal:
        for hints in (1, 0):
            terminal.type("mpjrun -n 1 app.py; echo status $?\n")
            terminal.expect("status 0")
            assert terminal.shell.seen.count(b"--warm") == hints
        terminal.type("exit\n")


def test_an_order_of_imports_that_varies_is_nothing_new_to_learn(here):
    install(here, lazy="")
    here.write(f"{SITE}/lazy/a.py", "import lazy.b")
    here.write(f"{SITE}/lazy/b.py", "")
    here.write("app.py", "import lazy, sys\nfor name in sys.argv[1]: __import__('lazy.' + name)\nprint('done')")
    like_fresh(here, program=("app.py", "ab"))
    (profile,) = (here.home / ".cache/mpj/imports-1").iterdir()
    learned = profile.read_bytes()
    assert run(here, "--no-warm", program=("app.py", "ba")).out == ["done"] * 2
    assert profile.read_bytes() == learned
