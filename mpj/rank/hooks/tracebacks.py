"""Tracebacks and code locations as the user should see them, without mpjrun's own frames."""

from __future__ import annotations

import io
import os
import sys

from .. import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType

_MAX_TRACEBACK = 1 << 20


def place(frame: FrameType | None) -> str:
    """The innermost line of the program's own, or failing that of a library's."""
    import linecache

    frames = []
    while frame:
        if not frame.f_code.co_filename.startswith(
            (*protocol.OWN_CODE, "<frozen", os.path.dirname(os.__file__) + "/thr")
        ):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return "?"
    frame = next((frame for frame in frames if "-packages/" not in frame.f_code.co_filename), frames[0])
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f"{os.path.basename(path)}:{number} in {frame.f_code.co_name}: {linecache.getline(path, number).strip()}"


def render(error: BaseException) -> bytes:
    stderr, sys.stderr = sys.stderr, io.StringIO()
    try:
        sys.__excepthook__(type(error), error, error.__traceback__)
        text = sys.stderr.getvalue().encode(errors="backslashreplace")
    finally:
        sys.stderr = stderr
    if len(text) > _MAX_TRACEBACK:
        text = text[: _MAX_TRACEBACK // 2] + b"\n[...]\n" + text[-_MAX_TRACEBACK // 2 :]
    return text


def drop_our_frames(error: BaseException) -> None:
    kept: list[TracebackType] = []
    link = error.__traceback__
    while link:
        name = link.tb_frame.f_code.co_filename
        machinery = name.startswith("<frozen importlib") or link.tb_frame.f_globals.get("__name__") == "runpy"
        if not (machinery or name.startswith(protocol.OWN_CODE)):
            kept.append(link)
        link = link.tb_next
    for earlier in reversed(kept):
        earlier.tb_next, link = link, earlier
    error.__traceback__ = link
