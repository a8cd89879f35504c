"""Which imports and settings a program is certain to begin with."""

import sys
import textwrap

import pytest

from mpj.rank.sharing.scan import Scan


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def scanned(source, program=("script", "app.py"), **files):
        for name, text in {"app": source, **files}.items():
            path = tmp_path / f"{name}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(text))
        result = Scan([str(tmp_path), *sys.path], [], [])
        result.program(*program)
        return result

    return scanned


def reaches_numpy(result):
    return ("import", "numpy", ()) in result.steps


@pytest.mark.parametrize(
    "source",
    [
        "'''Words.'''\nN = -1\nSIZES = {'a': (1, 2 * N)}\nimport numpy",
        "def f(x: list[int] = None, *a, b=2) -> int | None:\n    print(x)\nimport numpy",
        "from __future__ import annotations\ndef f(x: print()): pass\nimport numpy",
        "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass A:\n    x: int = 1\nimport numpy",
        "class Bad(Exception):\n    @property\n    def x(self): pass\nimport numpy",
        "import logging\nlog = logging.getLogger(__name__)\nimport numpy",
        "from mpi4py import MPI\ncomm = MPI.COMM_WORLD\nrank = comm.Get_rank()\nimport numpy",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import absent\nimport numpy",
        "try:\n    import scipy\n    HAS = True\nexcept ImportError:\n    print()\nelse:\n    import numpy",
        "def main():\n    import numpy\nif __name__ == '__main__':\n    raise SystemExit(main())",
        "import sys\ndef main(args):\n    import numpy\ntry:\n    main(sys.argv[1:])\nexcept KeyboardInterrupt: pass",
        "def setup():\n    return\n    print()\nsetup()\nimport numpy",
        "from math import *\nimport numpy",
    ],
)
def test_statements_that_do_nothing_are_passed(scan, source):
    assert reaches_numpy(scan(source))


@pytest.mark.parametrize(
    "source",
    [
        "print()\nimport numpy",
        "import sys\nif sys.argv[1:]:\n    import numpy",
        "import sys\nif sys.flags:\n    import numpy",
        "def main():\n    import numpy",
        "def main():\n    import numpy\nif __name__ == 'other':\n    main()",
        "def main():\n    import numpy\n    yield\nmain()",
        "async def main():\n    import numpy\nmain()",
        "def main():\n    import numpy\ndef main(): pass\nmain()",
        "def main(x):\n    import numpy\nmain(input())",
        "def never(f): pass\n@never\ndef main():\n    import numpy\nmain()",
        "def main(flag):\n    if flag:\n        import numpy\nflag = True\nmain(False)",
        "def f(x=print()): pass\nimport numpy",
        "class A:\n    print()\nimport numpy",
        "class A: pass\nclass B(A): pass\nimport numpy",
        "class A(metaclass=print): pass\nimport numpy",
        "import logging\nlogging.getLogger('numpy')\nimport numpy",
        "import warnings\nwarnings.simplefilter('error')\nimport numpy",
        "import absent\nimport numpy",
        "import hypothesis\nimport numpy",
        "import this\nimport numpy",
        "try:\n    1 / 0\n    import numpy\nexcept Exception: pass",
        "try:\n    import own\n    import numpy\nexcept Exception: pass",
        "while False:\n    import numpy",
        "for each in ():\n    import numpy",
        "import os\nos.environ['A'] = os.environ['B']\nimport numpy",
        "import os, sys\nos.environ['A'] = sys.argv[1]\nimport numpy",
        "import os\nos.putenv('A', '1')\nimport numpy",
        "import os\nos.chdir('..')\nimport numpy",
        "import sys\nsys.modules['numpy'] = None\nimport numpy",
        "import own as os\nos.environ['A'] = '1'\nimport numpy",
        "import os\nfrom math import *\nos.environ['A'] = '1'\nimport numpy",
        "from own import absent\nimport numpy",
        "__lazy_modules__ = ['numpy']\nimport numpy",
        "import numpy\n)",
    ],
)
def test_an_import_that_is_in_any_doubt_is_not_reached(scan, source):
    assert not reaches_numpy(scan(source, own=""))


def test_settings_are_steps_in_the_programs_order(scan, tmp_path):
    source = """
        import os, sys, mpi4py
        from os import environ
        from pathlib import Path
        for name in ("A", "B"):
            environ[name] = "1"
        os.environ.update({"C": "2"}, D="3")
        os.environ.setdefault("E", str(4))
        os.environ.pop("F", None)
        HERE = os.path.dirname(os.path.abspath(__file__))
        if HERE + "/a" not in sys.path:
            sys.path.append(os.path.join(HERE, "a"))
        sys.path.insert(1, str(Path(__file__).parents[0] / "b"))
        mpi4py.rc.threads = False
        mpi4py.rc(errors="fatal")
        import numpy
        os.environ["LAST"] = "is the ranks' business"
        """
    assert [step for step in scan(source).steps if step[0] not in ("import", "read")] == [
        *(("variable", name, value, True) for name, value in zip("ABCD", "1123", strict=True)),
        ("variable", "E", "4", False),
        ("variable", "F", None, True),
        ("path", None, f"{tmp_path}/a"),
        ("path", 1, f"{tmp_path}/b"),
        ("option", "threads", False),
        ("option", "errors", "fatal"),
    ]


@pytest.mark.parametrize(
    "program", [("script", "app.py"), ("module", "pkg"), ("module", "pkg.cli"), ("function", "pkg.cli:main")], ids=str
)
def test_the_programs_own_modules_are_followed(scan, program):
    files = {
        "pkg/__init__": "from . import names",
        "pkg/names": "import pkg\nN = 1",
        "pkg/__main__": "from .cli import main\nmain()",
        "pkg/cli": "from .names import N\ndef main():\n    import numpy\nif __name__ == '__main__':\n    main()",
    }
    result = scan("import pkg.cli\npkg.cli.main()", program, **files)
    assert reaches_numpy(result)
    assert result.places[-1][0].endswith("pkg/cli.py") and result.places[-1][1] == 3


def test_the_place_of_the_stop_and_later_imports_are_known(scan):
    result = scan("import own\nimport json, pandas", own="import numpy\n\nprint()\nimport scipy.linalg")
    assert (result.place[0].endswith("own.py"), result.place[1]) == (True, 3)
    assert result.stop.preload == ["scipy.linalg", "pandas"]
