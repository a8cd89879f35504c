"""The script that a user's interpreter is given: `boot.py keeper|template FD`, or `boot.py KIND TARGET [ARG...]`.

It loads mpjrun's folder as the package `_mpj`, so `mpj` need not be installed and sys.path stays the user's.
"""

import os
import sys

if sys.version_info < (3, 8):  # noqa: UP036
    flags = {"script": [], "module": ["-m"], "code": ["-c"]}
    if sys.argv[1] in flags:  # behind a wrapper, where no keeper has tried this interpreter
        options = __import__("subprocess")._args_from_interpreter_flags()
        os.execv(sys.executable, [sys.executable] + options + flags[sys.argv[1]] + sys.argv[2:])
    sys.exit("mpjrun needs Python 3.8 or later to run this program")

folder = os.path.dirname(__file__)
if sys.path and sys.path[0] == os.path.realpath(folder):
    del sys.path[0]
package = sys.modules["_mpj"] = type(sys)("_mpj")
package.__path__ = [os.path.dirname(folder)]

if sys.argv[1] in ("keeper", "template"):
    # Only a forked rank comes back from this call.
    program = __import__("_mpj.rank.forkserver." + sys.argv[1], fromlist=["serve"]).serve(int(sys.argv[2]))
else:
    program = sys.argv[1:]
roster = os.environ.pop("_MPJ_ROSTER", None)
if roster:
    __import__("_mpj.rank.threads.main").rank.threads.main.run(roster)
else:
    __import__("_mpj.rank.entry").rank.entry.run(*program)
