"""The bound on a detached job's log."""

import os

from mpj.launcher.stdio.log_file import LogFile


def test_a_log_past_its_bound_keeps_its_start_and_its_end(tmp_path):
    log = LogFile(tmp_path, 1000)
    for data in (b"a" * 900, b"b" * 100_000, b"the end"):
        log.write(data)
    log.finish()
    start, cut, _, resumed, end = (tmp_path / "log").read_text().split("\n")
    assert start == "a" * 900 + "b" * 100
    assert "cut here" in cut
    assert f"{100_907 - len(start) - len(end):,} bytes were left out" in resumed
    assert end.endswith("bthe end")


def test_output_that_met_a_full_disk_is_written_once_there_is_room(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    (log := LogFile(tmp_path, 1 << 30)).write(b"one ")
    with (tmp_path / "roomy").open("ab") as roomy:
        os.dup2(roomy.fileno(), log._fd)
    log.write(b"two")
    assert (tmp_path / "roomy").read_text().endswith("\none two")


def test_a_log_with_no_room_for_its_note_is_marked(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    (log := LogFile(tmp_path, 1 << 30)).write(b"one")
    log.finish()
    assert (tmp_path / "cut").exists()
