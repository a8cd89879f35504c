"""Turn the keywords of `mpj.run` and `mpj.World` into mpjrun's flags."""

from collections.abc import Iterator, Mapping
from typing import Any

from mpj.launcher.options.flags import BY_SPELLING, FROM_PEERS

# These make sense only on a command line.
NO_KEYWORD = {
    "help",
    "version",
    "dry_run",
    "batch",
    "config_file",
    "entry",
    "listen",
    "stdin",
    "pty",
    "debug_rank",
    "detach",
    "array",
    *("yarn", "yarn_queue", "container_memory", "container_cores"),
}


def flag_words(options: dict[str, Any], owner: str) -> list[str]:
    return [word for name, value in options.items() for word in _flag_words(name, value, owner)]


def installs(options: dict[str, Any]) -> bool:
    return bool(options.get("install") or options.get("requirements"))


def _flag_words(name: str, value: Any, owner: str) -> Iterator[str]:
    spelling = "x" if name == "env" else name.rstrip("_").replace("_", "-")
    if not (flag := BY_SPELLING.get(spelling)) or flag.name in NO_KEYWORD or flag in FROM_PEERS:
        raise TypeError(f"{owner}() has no option {name!r}; to pass it to the function, use functools.partial")
    if value is False and name == "warm":
        yield "--no-warm"
    if value is None or value is False:
        return
    if value is True and (not flag.value or flag.name == "ship"):
        yield f"--{spelling}" + ("=." if flag.value else "")
    elif isinstance(value, Mapping):
        yield from (f"--{spelling}={key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple | range | set) and not flag.multiple:
        yield f"--{spelling}={','.join(map(str, value))}"
    else:
        yield from (f"--{spelling}={item}" for item in (value if isinstance(value, list | tuple | set) else [value]))
