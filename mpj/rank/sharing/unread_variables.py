"""Whether a template can serve a job whose variables differ from its own, as they do in a parameter sweep."""

from __future__ import annotations

import os

from . import effects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Collection, Iterable

_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "GLIBC_", "MALLOC_")


class UnreadVariables:
    def __init__(self, paths: Iterable[str], read: Collection[str], packages: Collection[str]) -> None:
        """`paths` are all the files that the process has loaded, and `read` the variables that it was seen to read."""
        self._paths = list(paths)
        self._prefixes = (*_READ_AT_START, *(f"{name.upper()}_" for name in packages))
        self._is_unread = dict.fromkeys(read, False)

    def include(self, names: Iterable[str]) -> bool:
        """True if no import can have depended on any of these. The files are searched once for each name."""
        for name in names:
            if name not in self._is_unread:
                self._is_unread[name] = not (name.startswith(self._prefixes) or self._is_mentioned(name))
            if not self._is_unread[name]:
                return False
        return True

    def _is_mentioned(self, name: str) -> bool:
        """Code may put a name together, or look for all that have a prefix, so a prefix counts too."""
        words = os.fsencode(name).split(b"_")
        prefixes = [b"_".join(words[:count]) for count in range(1, len(words))]
        texts = [os.fsencode(name), *(prefix + b"_" for prefix in prefixes)]
        in_python = [quote + text + end for text in texts for quote in (b"'", b'"') for end in (quote, b"{", b"%")]
        in_native = [text + b"\0" for text in (*texts, *prefixes)] + [prefix + b"_%" for prefix in prefixes]
        return any(
            effects.names_in_library(path, in_python if path.endswith((".py", ".pth")) else in_native)
            for path in self._paths
            if os.path.isfile(path)
        )
