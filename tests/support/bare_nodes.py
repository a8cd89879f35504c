"""The rig as a new user meets it: an ordinary account with a home of its own on each host, and mpjrun only on rig1.

rig2 and rig3 have the system's python3, no MPI library that it can find, and no index. rig1 has an index with numpy on
its loopback address. The account and every mount exist only in the hosts' namespaces. Needs root.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from support.rig import NUMBERS, Rig
from support.sandbox import Sandbox

USER = 61616


class BareNodes(contextlib.ExitStack):
    """`laptop` runs commands as that user on rig1, in a folder that has the host file `machines`."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bare-", dir="/tmp")))
            folder.chmod(0o755)
            self.rig = stack.enter_context(Rig(folder))
            self.laptop = Sandbox(folder)
            stack.callback(self.laptop.close)
            self._prepare(folder)
            self.push(stack.pop_all())
        return self

    def home(self, number):
        return self.rig.folder / f"rig{number}/home"

    def _prepare(self, folder):
        rig, laptop = self.rig, self.laptop
        (empty := folder / "empty").mkdir()
        (no_libraries := folder / "ld.so.cache").touch()
        for number in NUMBERS:
            passwd = folder / f"rig{number}/passwd"
            passwd.write_text(Path("/etc/passwd").read_text() + f"ada:*:{USER}:{USER}::{self.home(number)}:/bin/bash\n")
            rig.bind(number, passwd, "/etc/passwd")
            for path in map(Path, [self.home(number), *rig.env(number).values()]):
                path.mkdir(exist_ok=True)
                os.chown(path, USER, USER)
        for number in NUMBERS[1:]:
            rig.bind(number, no_libraries, "/etc/ld.so.cache")
            for hidden in (sys.prefix, laptop.dir, self.home(1)):
                rig.bind(number, empty, hidden)
        self._open_up([Path(sys.base_prefix), Path(sys.prefix)])
        for path in (folder / "user_key", laptop.dir):
            os.chown(path, USER, USER)

        laptop.prefix = [*rig.on(1), "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
        laptop.env |= rig.env(1) | {"HOME": str(self.home(1))}
        laptop.write("machines", "rig1\nrig2\nrig3\n")
        _repack("numpy", folder / "index/numpy")
        words = ["-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", folder / "index", 8000]
        with (folder / "index.log").open("w") as log:
            laptop.spawn("python", *words, stderr=log).read_until("Serving")
        laptop.env["PIP_INDEX_URL"] = "http://127.0.0.1:8000/"

    def _open_up(self, needed):
        """Let the user on rig1 reach our interpreter, also if it is in root's home. The rest of that is hidden."""
        stand_ins = {}
        for path in needed:
            if closed := [parent for parent in path.parents if not parent.stat().st_mode & 0o001]:
                stand_in = stand_ins.setdefault(closed[-1], self.rig.folder / f"open{len(stand_ins)}")
                (inside := stand_in / path.relative_to(closed[-1])).mkdir(parents=True, exist_ok=True)
                self.rig.bind(1, path, inside)
        for closed, stand_in in stand_ins.items():
            self.rig.run(1, "mount", "--no-mtab", "--rbind", stand_in, closed)


def _repack(name, folder):
    """Make a wheel of a package that is installed here."""
    package = metadata.distribution(name)
    tag = package.read_text("WHEEL").rpartition("Tag: ")[2].split()[0]
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / f"{name}-{package.version}-{tag}.whl", "w") as wheel:
        files = [file for file in package.files if not {"..", "__pycache__", "tests"}.intersection(file.parts)]
        for file in files:
            if file.name == "RECORD":
                wheel.writestr(str(file), "".join(f"{each},,\n" for each in files))
            else:
                with file.locate().open("rb") as source, wheel.open(str(file), "w") as target:
                    shutil.copyfileobj(source, target)
