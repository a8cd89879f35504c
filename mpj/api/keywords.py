"""Turn the keywords of `mpj.run` and `mpj.World` into mpjrun's flags."""

from collections.abc import Iterator, Mapping

from mpj.flags.table import BY_SPELLING, FROM_PEERS


def flag_words(options: Mapping[str, object], owner: str) -> list[str]:
    return [word for name, value in options.items() for word in _flag_words(name, value, owner)]


def installs(options: Mapping[str, object]) -> bool:
    return bool(options.get("install") or options.get("requirements"))


def _flag_words(name: str, value: object, owner: str) -> Iterator[str]:
    spelling = "x" if name == "env" else name.rstrip("_").replace("_", "-")
    flag = BY_SPELLING.get(spelling)
    if not flag or not flag.keyword or flag in FROM_PEERS:
        raise TypeError(f"{owner}() has no option {name!r}; to pass it to the function, use functools.partial")
    if value is False and name == "warm":
        yield "--no-warm"
    if value is None or value is False:
        return
    if value is True and (not flag.parse or flag.optional_folder):
        yield f"--{spelling}" + ("=." if flag.optional_folder else "")
    elif isinstance(value, Mapping):
        yield from (f"--{spelling}={key}={item}" for key, item in value.items())
    elif isinstance(value, list | tuple | range | set) and not flag.multiple:
        yield f"--{spelling}={','.join(map(str, value))}"
    else:
        yield from (f"--{spelling}={item}" for item in (value if isinstance(value, list | tuple | set) else [value]))
