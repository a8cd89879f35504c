"""Sending a folder to the nodes."""

import os
import re
from pathlib import Path

LIST = "import os; print(*sorted(os.path.join(d, f)[2:] for d, _, names in os.walk('.') for f in names))"


def test_a_folder_goes_without_environments_and_ignored_files(anywhere):
    for name in [".git/HEAD", "env/pyvenv.cfg", "big.dat", "keep.dat", "sub/a.log", "sub/é b", "b.log", "out/x"]:
        anywhere.write(f"project/{name}", "")
    anywhere.write("project/.gitignore", b"\xef\xbb\xbf*.dat\r\n!keep.dat\r\n/out/\r\n")
    anywhere.write("project/sub/.gitignore", "*.log")
    anywhere.write("project/app.py", LIST)
    (anywhere.dir / "project/sub/loop").symlink_to("..")
    (anywhere.dir / "project/linked").symlink_to("keep.dat")
    result = anywhere.run("--ship", "project", "-n", 2, "project/app.py")
    assert set(result.lines) == {".gitignore app.py b.log keep.dat linked sub/.gitignore sub/é b"}


def test_a_folder_goes_once_until_it_changes(here, daemons):
    def entries():
        assert here.run("--ship", "./tool").lines == ["hi"] * 2
        return sorted((path, path.stat().st_ino) for path in daemons.box.home.glob("*/mpj/code-*/*"))

    here.write("tool", "#!/bin/sh\necho hi", executable=True)
    first = entries()
    os.utime(here.dir / "tool", (0, 0))
    assert (entries(), len(first)) == (first, 2)
    here.write("more", "")
    assert len(entries()) == 4


def test_what_ranks_write_is_kept_and_stays_out_of_the_next_job(here):
    here.write("data", "original")
    for _ in range(2):
        result = here.run("--ship", "-n", 1, "sh", "-c", "cat data; echo changed > data")
        assert (result.status, result.out) == (0, "original")
        assert Path(re.search(r"kept 1 file .* in (/.*)", result.err)[1], "data").read_text() == "changed\n"
    assert (here.dir / "data").read_text() == "original"


def test_a_folder_past_the_limit_is_refused(here):
    with (here.dir / "huge").open("wb") as sparse:
        sparse.truncate(3 << 30)
    assert "past the limit of 2 GiB" in here.run("--ship", "true").refusal(2)
