"""Parse an mpiexec command line into the job's flags and its `:` sections.

click would read an unknown `-foo` as `-f oo`, knows no sections, and its import would delay every job by
about as long as MPI_Init takes.
"""

import io
import os
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from mpj.core.errors import UserError
from mpj.launcher.options.flags import BY_SPELLING, FLAGS, Flag
from mpj.launcher.staging.sources import read_text

_Given = list[tuple[Flag, object]]
_QUOTED = r"""'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\."""


class Part(NamedTuple):
    flags: SimpleNamespace
    argv: list[str]


class CommandLine(NamedTuple):
    flags: SimpleNamespace
    parts: list[Part]
    drop_in: bool = False  # the command was called mpiexec or mpirun, so it does as those do where mpjrun differs


def parse(words: list[str], drop_in: bool = False) -> CommandLine:
    job: _Given = []
    parts = list(_cut(words, job, []))
    if (path := _settings(job).config_file) is not None:
        if len(parts) > 1 or parts[0][1]:
            raise UserError(f"the programs are in {path}, so the command line cannot name one too")
        parts = _read_sections(path, job, parts[0][0])
    return CommandLine(_settings(job), [Part(_settings(flags), argv) for flags, argv in parts], drop_in)


def _settings(given: _Given) -> SimpleNamespace:
    """A value for every flag. The last one wins, so that a command line can override an alias."""
    settings: dict[str, Any] = {flag.name: [] if flag.multiple else None if flag.value else False for flag in FLAGS}
    for flag, value in given:
        if flag.multiple:
            settings[flag.name].append(value)
        else:
            settings[flag.name] = value
    return SimpleNamespace(**settings)


def _cut(words: list[str], job: _Given, shared: _Given) -> Iterator[tuple[_Given, list[str]]]:
    """Yield each section's flags, which start as `shared`, and its program. Flags of the job go to `job`."""
    rest = words[::-1]
    while True:
        own = list(shared)
        while rest and rest[-1].startswith("-") and rest[-1] != "-m":
            if (word := rest.pop()) == "--":
                break
            flag, joined = _recognise(word)
            (own if flag.section else job).append((flag, _value(flag, word.partition("=")[0], joined, rest)))
        argv = []
        while rest and rest[-1] != ":":
            argv.append(rest.pop())
        yield own, argv
        if not rest:
            return
        rest.pop()


def _value(flag: Flag, spelling: str, words: list[str], rest: list[str]) -> object:
    if not flag.value:
        return True
    # MPJ Express's -src takes no value. A folder is never a program, so one that follows must be the value.
    if flag.name == "ship" and not (words or (rest and os.path.isdir(rest[-1]))):
        return "."
    words = words or (rest and [rest.pop()])
    if flag.words == 2 and words:  # Hydra also takes `-genv K=V`
        words = words[0].split("=", 1) if "=" in words[0] or not rest else [*words, rest.pop()]
    if len(words) < flag.words or not words[0]:
        raise UserError(f"{spelling} needs {flag.value.name} after it")
    try:
        return flag.value.parse(*words)
    except ValueError as error:
        raise UserError(f"{spelling}: {error}") from None


def _recognise(word: str) -> tuple[Flag, list[str]]:
    """The flag, and a value that is joined to it as in `--timeout=5` and `-n4`."""
    if word[-1].isdigit() and (joined := re.fullmatch(r"-(np?|N)(\d+)", word)):
        return BY_SPELLING[joined[1]], [joined[2]]
    spelling, equals, value = word.partition("=")
    flag = BY_SPELLING.get(spelling.removeprefix("-").removeprefix("-"))
    if not flag:
        import difflib

        known = {spelling.lstrip("-"): spelling for flag in FLAGS for spelling in flag.spellings.split()}
        nearest = difflib.get_close_matches(spelling.lstrip("-")[:100], known, 1, 0)[0]
        raise UserError(f"{spelling} is not a flag of mpjrun; the nearest is {known[nearest]} (see mpjrun --help)")
    if equals and not flag.words:
        raise UserError(f"{spelling} takes no value")
    return flag, [value] if equals else []


def _read_sections(path: str, job: _Given, shared: _Given) -> list[tuple[_Given, list[str]]]:
    parts = []
    for line, text in _logical_lines(read_text(path)):
        try:
            found: _Given = []
            cut = list(_cut(_words(text), found, shared))
            if any(flag.name == "config_file" for flag, _ in found):
                raise UserError("a file of sections cannot name another")
            for flags, argv in cut:
                if argv:
                    parts.append((flags, argv))
                elif flags != shared:
                    raise UserError("no program follows the flags")
        except (ValueError, UserError) as error:
            raise UserError(f"{path}:{line}: {error}") from None
        job += found
    if not parts:
        raise UserError(f"{path} names no program")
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
    """Split as a shell does, where `#` starts a comment only at the start of a word. shlex takes quadratic time."""
    words = []
    for word in re.finditer(rf"#.*|((?:[^ \t'\"\\]++|{_QUOTED})++)|([^ \t])", line):
        if word[2]:
            raise ValueError("No escaped character" if word[2] == "\\" else "No closing quotation")
        if word[1]:
            words.append(re.sub(_QUOTED, _unquoted, word[1]))
    return words


def _unquoted(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1]
