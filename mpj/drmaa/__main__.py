"""`python -m mpj.drmaa [-m] PROGRAM [args]`: run a program so that its `import drmaa` gets this package."""

import os
import runpy
import sys

import mpj.drmaa

for name in ("", ".const", ".errors", ".session"):
    sys.modules[f"drmaa{name}"] = sys.modules[f"{mpj.drmaa.__name__}{name}"]
match sys.argv[1:]:
    case ["-m", module, *_]:
        del sys.argv[:2]
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    case [script, *_] if os.path.exists(script):
        del sys.argv[0]
        sys.path[0] = os.path.dirname(os.path.realpath(script))
        runpy.run_path(script, run_name="__main__")
    case _:
        sys.exit("usage: python -m mpj.drmaa SCRIPT [args], or python -m mpj.drmaa -m MODULE [args]")
