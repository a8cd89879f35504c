"""Parse a `python ...` command line or a shebang, to find the interpreter's options and the program."""

import os
import re
from typing import NamedTuple

_INTERPRETER = re.compile(r"(python|pypy)(3(\.\d+)?[dt]*)?")
_PLAIN_OPTIONS = "bBdEIOPqRsSu"
_FUNCTION = r"\w+(\.\w+)*:\w+(\.\w+)*"
# pip's shebang when the interpreter's path is long or has spaces
_PIP_TRAMPOLINE = r"""#!/bin/sh\n'''exec' (["']?)(.+?)\1 "\$0" "\$@"\n"""


class PythonCommand(NamedTuple):
    interpreter: str
    options: list[str]
    kind: str  # see mpj.rank.entry
    target: str
    args: list[str]


def is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(word)))


def is_function(word: str) -> bool:
    return ":" in word and bool(re.fullmatch(_FUNCTION, word))


def parse(argv: list[str]) -> PythonCommand | None:
    """Returns None for what only the interpreter itself can do: a prompt, a program on stdin, help, tracing."""
    interpreter, *words = argv
    options: list[str] = []
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if word == "--":
            break
        rest = word[1:].lstrip(_PLAIN_OPTIONS)
        options += [f"-{letter}" for letter in word[1 : len(word) - len(rest)]]
        if word != "-" and not rest:
            continue
        letter, value = rest[:1], rest[1:]
        if letter not in ("m", "c", "W", "X") or not (value or words):
            return None
        value = value or words.pop(0)
        if letter in "mc":
            return PythonCommand(interpreter, options, "module" if letter == "m" else "code", value, words)
        options += [f"-{letter}", value]
    return PythonCommand(interpreter, options, "script", words[0], words[1:]) if words else None


def shebang(head: bytes) -> list[str] | None:
    """The interpreter and options that a script's first bytes name, if that is Python."""
    text = os.fsdecode(head).removeprefix("\ufeff")
    if trampoline := re.match(_PIP_TRAMPOLINE, text):
        words = [trampoline[2]]
    else:
        words = text[2:].partition("\n")[0].split() if text.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    return words if words and is_interpreter(words[0]) else None
