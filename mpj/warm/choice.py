"""Whether a command line asks for a warm start.

Importing mpjrun's parser would take as long as a warm job, so this knows only how many values each flag takes.
A test checks that the two agree.
"""

import os

_CHOICES = {"--warm": True, "-warm": True, "--no-warm": False, "-no-warm": False}
_COMMON = ("n", "np")  # which need no look at the other launchers' flags
# Any other flag of our own takes one value.
_PAIRS = ("genv", "env", "mca", "prtemca")
_SWITCHES = (
    *("dry-run", "mpj-args", "no-preload", "warm", "no-warm", "genvnone", "envnone", "genvall", "envall", "torch-env"),
    *("l", "prepend-rank", "tag-output", "timestamp-output", "keep-going", "disable-auto-cleanup"),
    *("print-all-exitcodes", "queue", "detach", "hold", "h", "help", "version", "v", "verbose", "q"),
    *("oversubscribe", "allow-run-as-root", "use-hwthread-cpus", "nolocal", "nooversubscribe", "report-bindings"),
    *("display-map", "display-allocation", "merge-stderr-to-stdout", "install", "batch", "pty", "yarn"),
)


def wanted(words: list[str]) -> bool:
    """The last --warm or --no-warm among mpjrun's own flags decides, and with neither, MPJ_WARM."""
    warm = os.environ.get("MPJ_WARM") == "1"
    rest = [] if _CHOICES.keys().isdisjoint(words) else words[::-1]
    while rest:
        word = rest.pop()
        if word.startswith("-") and word not in ("-m", "--"):
            warm = _CHOICES.get(word, warm)
            _skip_value(word, rest)
        else:  # a program, up to the next section
            while rest and word != ":":
                word = rest.pop()
    return warm


def _skip_value(word: str, rest: list[str]) -> None:
    name, joined, value = word.removeprefix("-").removeprefix("-").partition("=")
    count = 0 if name in _SWITCHES else 2 if name in _PAIRS else 1
    if count == 1 and name not in _COMMON:
        from mpj.core import peer_flags

        count = len(found[1].split()) if (found := peer_flags.find(name)) else 1
    if not (rest and count) or (name[-1:].isdigit() and name.rstrip("0123456789") in ("n", "np", "N")):
        return
    if not joined and (name not in ("src", "ship") or os.path.isdir(rest[-1])):
        value = rest.pop()
    if count == 2 and "=" not in value:
        del rest[-1:]
