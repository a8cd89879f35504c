"""A progress bar for sending code to the nodes. It appears only if that is slow."""

from collections.abc import Callable

_QUIET_SECONDS = 0.5
_WIDTH = 30


class Progress:
    def __init__(self, show: Callable[[bytes], None]) -> None:
        self._show = show
        self._transfers: dict[tuple[int, str], tuple[int, int]] = {}
        self._next: float | None = None
        self._drawn = False

    def update(self, node: int, digest: str, sent: int, size: int, now: float) -> None:
        self._transfers[node, digest] = min(sent, size), size
        self._next = self._next or now + _QUIET_SECONDS
        if now >= self._next:
            self._next, self._drawn = now + 0.1, True
            done, total = map(sum, zip(*self._transfers.values(), strict=True))
            bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH)
            self._show(f"\rmpjrun: sending code [{bar}] {done >> 20} of {total >> 20} MiB".encode())

    def finish(self) -> None:
        if self._drawn:
            self._drawn = False
            self._show(b"\n")
