"""The files that an earlier version wrote, and the words that stand in them for what differs between machines."""

from support.sandbox import BIN, ROOT

SAMPLES = ROOT / "tests/compatibility/samples"


def placeholders(box, daemons):
    values = {"BIN": BIN, "WORK": box.dir, "HOME": box.home, "TMP": box.tmp, "MARK": box.mark}
    values |= {"DAEMONS": daemons.box.home}
    return {f"@{name}@": str(value) for name, value in values.items()}


def extends(new, old):
    """Whether decoded JSON or msgpack has all that `old` has. Fields may have been added to an object or a message."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and extends(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) >= len(old) and all(map(extends, new, old))
    return new == old
