"""Split the text of a -configfile into lines and words."""

import io
import re
from collections.abc import Iterator

_QUOTED = r"""'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\."""


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """A backslash at its end joins a line to the next."""
    pieces: list[str] = []
    for line, content in enumerate(io.StringIO(text + "\n\n", newline=None), 1):
        content = content.strip().lstrip("\ufeff")
        pieces.append("" if content.startswith("#") else content.removesuffix("\\"))
        if content.startswith("#") or not content.endswith("\\"):
            if any(pieces):
                yield line - len(pieces) + 1, " ".join(pieces)
            pieces = []


def split(line: str) -> list[str]:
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
