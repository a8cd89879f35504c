"""Decide which ranks get a pseudo-terminal for their output.

C's stdio holds back what it prints to a pipe, and loses that at a crash or a time limit. To a terminal it writes each
line. A terminal is slower, though, and tools such as `ls` and `git` act differently on one.
"""

import os
import re

from mpj.daemon.plan.programs import Program

_SYSTEM = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_MAX_WORDS = 64
_HEAD = 256 << 10  # in which a program names the libraries and functions that it uses


def needs_terminal(program: Program, wdir: str, prefer_terminal: bool) -> bool:
    """Whether the command names a compiled program of the user's. Arguments count too, for wrappers.

    With `prefer_terminal`, also look into a wrapper script, and give a terminal to a program that can tell.
    """
    if program.python or program.wrapped:
        return False
    text = " ".join(program.argv[1:_MAX_WORDS])
    if prefer_terminal and (head := _head(program.executable)).startswith(b"#!"):
        text += os.fsdecode(head.partition(b"\n")[2])
    paths = list(dict.fromkeys(re.findall(r"[\w.+-]*/[\w./+-]+", text)))[:_MAX_WORDS]
    words = [program.executable, *program.argv[1:_MAX_WORDS], *paths]
    return any(_buffers(os.path.join(wdir, word), prefer_terminal) for word in dict.fromkeys(words))


def _buffers(path: str, even_if_it_asks: bool) -> bool:
    if not (head := _head(path)).startswith(b"\x7fELF") or (b"isatty\0" in head and not even_if_it_asks):
        return False
    return b"libmpi" in head or not os.path.realpath(path).startswith(_SYSTEM)


def _head(path: str) -> bytes:
    try:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return file.read(_HEAD)
    except OSError:
        pass
    return b""
