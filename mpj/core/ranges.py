"""Format and parse sets of numbers such as `0-2,4`, and counts with their nouns."""

from collections.abc import Collection, Iterable


def fold(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def unfold(text: str) -> list[range]:
    """The inverse of `fold`. Raises ValueError."""
    runs = []
    for part in text.split(","):
        first, dash, last = part.partition("-")
        run = range(int(first), int(last if dash else first) + 1)
        if not run:
            raise ValueError(f"{part} runs backwards")
        runs.append(run)
    return runs


def named(noun: str, numbers: Collection[int]) -> str:
    """`rank 3`, or `ranks 0-2,4`."""
    return f"{noun}{'' if len(numbers) == 1 else 's'} {fold(numbers)}"


def counted(count: int, noun: str) -> str:
    """`1 rank`, or `3 ranks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
