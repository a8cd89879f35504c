"""Cutting an mpiexec command line into the job's flags and its sections.

click converts the values, but cannot do the cutting: it would read an unknown `-foo` as `-f oo`.
"""

import io
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import click

from mpj.cli.flags import BY_SPELLING, FLAGS, Flag
from mpj.core.errors import Refusal

_JOB = click.Command("mpjrun", params=[flag for flag in FLAGS if not flag.section], add_help_option=False)
_SECTION = click.Command("mpjrun", params=[flag for flag in FLAGS if flag.section], add_help_option=False)


class Part(NamedTuple):
    flags: SimpleNamespace
    argv: list[str]


class CommandLine(NamedTuple):
    flags: SimpleNamespace
    parts: list[Part]


def parse(words: list[str]) -> CommandLine:
    job: list[str] = []
    parts = list(_cut(words, job, []))
    if (path := _convert(_JOB, job).config_file) is not None:
        if len(parts) > 1 or parts[0][1]:
            raise Refusal(f"the programs are in {path}, so the command line cannot name one too")
        parts = _read_sections(path, job, parts[0][0])
    return CommandLine(_convert(_JOB, job), [Part(_convert(_SECTION, flags), argv) for flags, argv in parts])


def _convert(command: click.Command, words: list[str]) -> SimpleNamespace:
    return SimpleNamespace(**command.make_context("mpjrun", list(words)).params)


def _cut(words: list[str], job: list[str], shared: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each section's flags, which start as `shared`, and its program. Flags of the job go to `job`."""
    rest = words[::-1]
    while True:
        own = list(shared)
        while rest and rest[-1].startswith("-") and rest[-1] != "-m":
            if (word := rest.pop()) == "--":
                break
            flag, given = _recognise(word)
            # Hydra also takes `-genv K=V`.
            if flag.words == 2 and not given and rest and "=" in rest[-1]:
                given = [rest.pop()]
            given = given[0].split("=", 1) if flag.words == 2 and given else given
            if len(given) + len(rest) < flag.words:
                raise Refusal(f"{word} needs {flag.type.name} after it")
            given += [rest.pop() for _ in range(flag.words - len(given))]
            (own if flag.section else job).extend([flag.opts[0], *given])
        argv = []
        while rest and rest[-1] != ":":
            argv.append(rest.pop())
        yield own, argv
        if not rest:
            return
        rest.pop()


def _recognise(word: str) -> tuple[Flag, list[str]]:
    """The flag, and a value that is joined to it as in `--timeout=5` and `-n4`."""
    if joined := re.fullmatch(r"-(np?|N)(\d+)", word):
        return BY_SPELLING[joined[1]], [joined[2]]
    spelling, equals, value = word.partition("=")
    flag = BY_SPELLING.get(spelling.removeprefix("-").removeprefix("-"))
    if not flag:
        import difflib

        known = {spelling.lstrip("-"): spelling for flag in FLAGS for spelling in flag.opts}
        nearest = difflib.get_close_matches(spelling.lstrip("-")[:100], known, 1, 0)[0]
        raise Refusal(f"{spelling} is not a flag of mpjrun; the nearest is {known[nearest]} (see mpjrun --help)")
    if equals and not flag.words:
        raise Refusal(f"{spelling} takes no value")
    return flag, [value] if equals else []


def _read_sections(path: str, job: list[str], shared: list[str]) -> list[tuple[list[str], list[str]]]:
    from mpj.launcher.sources import read_text

    parts = []
    for line, text in _logical_lines(read_text(path)):
        try:
            found: list[str] = []
            cut = list(_cut(_words(text), found, shared))
            if _convert(_JOB, found).config_file is not None:
                raise Refusal("a file of sections cannot name another")
            for flags, argv in cut:
                _convert(_SECTION, flags)
                if argv:
                    parts.append((flags, argv))
                elif flags != shared:
                    raise Refusal("no program follows the flags")
        except (ValueError, Refusal, click.UsageError) as error:
            raise Refusal(f"{path}:{line}: {error}") from None
        job += found
    if not parts:
        raise Refusal(f"{path} names no program")
    return parts


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """A backslash at its end joins a line to the next."""
    pieces: list[str] = []
    for line, content in enumerate(io.StringIO(text + "\n\n", newline=None), 1):
        content = content.strip().lstrip("\ufeff")
        pieces.append("" if content.startswith("#") else content.removesuffix("\\"))
        if content.startswith("#") or not content.endswith("\\"):
            if any(pieces):
                yield line - len(pieces) + 1, " ".join(pieces)
            pieces = []


def _words(line: str) -> list[str]:
    """Split as a shell does, where `#` starts a comment only at the start of a word."""
    import shlex

    code = re.match(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<=\S)#|[^#])*+""", line)
    return shlex.split(code[0] if code else line)
