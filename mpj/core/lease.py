"""One end of a lease: heartbeats in both directions, and the decision that the peer is lost. No I/O."""

_HEARTBEATS = 10  # in each lease


class Lease:
    """Call `tick` every `interval` seconds. Missed heartbeats are counted, not timed, so our own pause costs one."""

    def __init__(self, seconds: float, now: float) -> None:
        self.seconds = seconds
        self.interval = seconds / _HEARTBEATS
        self.peer_suspended = False  # it has said that it will be silent, as at Ctrl-Z
        self._missed = 0
        self._ticked = now
        self._pause = self._resumed = 0.0

    def heard(self) -> None:
        self._missed = 0

    def tick(self, now: float) -> bool:
        """True if a heartbeat is to be sent, and False if the peer has been silent for the lease."""
        self._note_pause(now)
        self._missed = 0 if self.peer_suspended else self._missed + 1
        return self._missed < _HEARTBEATS - 1

    def excuse_pause(self, now: float) -> None:
        """The pause that has just ended was announced to the peer."""
        self._ticked, self._pause = now, 0

    def own_pause(self, now: float) -> float:
        """How long this process has just stood still, if that was long enough for the peer to give it up. Else 0.

        A peer that hangs up after such a pause is not at fault.
        """
        self._note_pause(now)
        return self._pause if now < self._resumed + self.seconds else 0

    def _note_pause(self, now: float) -> None:
        if now - self._ticked > self.seconds - 3 * self.interval:
            self._pause, self._resumed = now - self._ticked, now
        self._ticked = now
