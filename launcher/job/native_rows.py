"""Shorten a native stack for the table, so that ranks which wait in the same call have the same lines."""

import itertools
import os
import re
from collections.abc import Iterator

from mpj.core.views import Frame

_RUNTIMES = r"c|m|pthread|gcc_s|stdc\+\+|gfortran|gomp|i?omp5?|uc[mpst]|fabric|pmix|open-(pal|rte)|event(_\w+)?"
_SYSTEM = re.compile(rf"^\[|^/(usr/)?lib(64)?/.*\.so|/lib({_RUNTIMES})[.-][^/]*$")


def lines(stack: list[Frame], unnamed: str) -> Iterator[str]:
    """MPI and the system's libraries show only the function by which they were entered.

    `unnamed` stands for the program's frames if it has no symbols.
    """
    inside_mpi = max((index for index, frame in enumerate(stack) if _is_mpi(frame)), default=0)
    stack = stack[inside_mpi:]
    start_up = (index for index, frame in enumerate(stack) if frame.function.startswith("__libc_start"))
    stack = stack[: next(start_up, None) or None]
    while len(stack) > 1 and _is_system(stack[-1]) and any(map(_is_program, stack)):
        stack = stack[:-1]
    shown = []
    for (is_system, _), run in itertools.groupby(stack, lambda frame: (_is_system(frame), frame.binary)):
        frames = list(run)
        for frame in [frame for frame in frames if frame.function][-1:] or frames[-1:] if is_system else frames:
            shown.append(unnamed if _is_program(frame) and not frame.function else place(frame))
    return (line for line, _ in itertools.groupby(filter(None, shown)))


def in_program(stack: list[Frame]) -> Frame | None:
    """The innermost frame of the user's own code. Threads without one belong to libraries."""
    own = (frame for frame in stack if frame.function and frame.binary and (frame.source or _is_program(frame)))
    return next((frame for frame in own if not (_is_system(frame) or _is_mpi(frame))), None)


def place(frame: Frame) -> str:
    function = re.sub("^PMPI_", "MPI_", frame.function)
    if frame.line and not (_is_system(frame) or _is_mpi(frame)):
        return f"{os.path.basename(frame.file)}:{frame.line} in {function}: {frame.source}".removesuffix(": ")
    return f"{os.path.basename(frame.binary)} in {function}".removesuffix(" in ")


def _is_mpi(frame: Frame) -> bool:
    return bool(re.match("P?MPI_[A-Z]", frame.function) or re.search(r"/libmpi[^/]*\.so[^/]*$", frame.binary))


def _is_system(frame: Frame) -> bool:
    return bool(_SYSTEM.search(frame.binary))


def _is_program(frame: Frame) -> bool:
    return frame.binary.startswith("/") and not re.search(r"\.so(\.|$)", frame.binary)
