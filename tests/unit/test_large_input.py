"""Readers take time in proportion to their input, and read MPJ Express's one-line conf."""

import shlex
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpj.core import conf, hosts
from mpj.core.errors import UserError
from mpj.launcher.options import command_line, config_file
from mpj.launcher.options.placement import to_placement
from mpj.scheduler import settings


@pytest.mark.parametrize(
    "text",
    [
        "#temp line;#Processes;2;#Protocol Switch Limit;131072;#Entry, HOST@PORT@RANK;a@0@0@0@245;b@0@0@1@245",
        "\ufeff#temp line;2;131072;a@0@0;b@0@1;\r\n",
        "# my cluster\n# Number of Processes; 2 ;# hosts; see the wiki;a@0@0;# the other;b@0@1\n",
        "#x@0@0;y@0@1\n#temp line;2;a@0@0;b@0@1",
        "##temp line;1;x@0@0\n#temp line;2;a@0@0;b@0@1",
        "a@0@0;b@0@1 # was x@0@0;y@0@2",
        "# count;7\na@0@0\n# x@0@1;y@0@2\nb@0@1",
    ],
)
def test_a_semicolon_ends_a_comment_only_in_a_conf_on_one_line(text):
    assert conf.parse(text, "conf").placement.as_conf() == "a@0@0\nb@0@1\n"


def test_a_long_list_of_missing_ranks_says_that_there_are_more():
    with pytest.raises(UserError, match="ranks 0-19 or 10 more"):
        conf.parse("\n".join(f"a@0@{rank}" for rank in range(100, 130)), "conf")


@given(st.text("ab \t'\"\\$", max_size=12))
def test_a_line_of_sections_is_split_as_shlex_splits_it(line):
    try:
        expected = shlex.split(line)
    except ValueError:
        with pytest.raises(ValueError, match=r"^No "):
            config_file.split(line)
    else:
        assert config_file.split(line) == expected


@pytest.fixture
def quickly():
    began = time.process_time()
    yield
    assert time.process_time() - began < 5


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_a_long_word_in_a_file_of_sections(tmp_path, quickly, quote):
    (path := tmp_path / "sections").write_text(f"-n 1 true {quote}{'x' * 2_000_000}{quote} a#b # c")
    assert command_line.parse(["-configfile", str(path)]).parts[0].argv == ["true", "x" * 2_000_000, "a#b"]


def test_many_sections_that_share_many_hosts(tmp_path, quickly):
    (machines := tmp_path / "machines").write_text("".join(f"node{number}\n" for number in range(2000)))
    (path := tmp_path / "sections").write_text("true\n" * 2000)
    assert (
        len(to_placement.build(command_line.parse(["-f", str(machines), "-configfile", str(path)])).placement) == 2000
    )


def test_a_host_of_many_colons(quickly):
    with pytest.raises(UserError, match="not a host"):
        hosts.parse_file("[" + ":" * 200_000, "machines")


@pytest.mark.parametrize("text", ["a." * 2000 + "a = 1", "x = {" + "a." * 2000 + "a = 1}", "lease = " + "9" * 5000])
def test_huge_names_and_numbers_in_the_settings(quickly, text):
    with pytest.raises(UserError, match=r"32 parts|digits"):
        settings.parse(text, "settings", settings.Settings)
