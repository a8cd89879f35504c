"""A virtual clock, processes that can be paused or killed, and connections that can be late, cut or reset."""

import heapq
import itertools
import random


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.now = 0.0
        self.cut_until = {}  # by pair of machines
        self._events = []
        self._order = itertools.count()

    def later(self, seconds, process, action, *args):
        """Have the process call `action` then, or once it goes on if it is paused. With no process, call it anyway."""
        heapq.heappush(self._events, (self.now + seconds, next(self._order), process, action, args))

    def step(self):
        self.now, _, process, action, args = heapq.heappop(self._events)
        if process and process.alive and process.paused_until > self.now:
            # After a pause, timers and messages are handled in any order.
            self.later(process.paused_until - self.now + self.chance.random() / 1000, process, action, *args)
        elif not process or process.alive:
            action(*args)

    def delay(self):
        return self.chance.random() * (0.3 if self.chance.random() < 0.02 else 0.005)

    def cut_for(self, one, other):
        return max(self.cut_until.get(frozenset([one.machine, other.machine]), 0) - self.now, 0)


class Process:
    def __init__(self, world, machine):
        self.world = world
        self.machine = machine
        self.alive = True
        self.paused_until = 0
        self.ends = []

    def later(self, seconds, action, *args):
        self.world.later(seconds, self, action, *args)

    def kill(self):
        self.alive = False
        for end in list(self.ends):
            end.close()

    def dial(self, server, on_message):
        """Our end of a new connection, or None if nothing listens. `on_message` gets None when it ends."""
        if not server.alive:
            return None
        ours, theirs = End(self, on_message), End(server, None)
        ours.peer, theirs.peer = theirs, ours
        theirs.on_message = server.accept(theirs)
        return ours


class End:
    """One end of a connection. As with TCP, messages keep their order, and wait while the network is cut."""

    def __init__(self, process, on_message):
        self.process = process
        self.on_message = on_message
        self.open = True
        self.inbox = []
        process.ends.append(self)

    def send(self, message):
        if self.open:
            world, peer = self.process.world, self.peer
            peer.inbox.append(message)
            peer.process.later(world.delay(), peer.read)

    def read(self):
        if wait := self.process.world.cut_for(self.process, self.peer.process):
            self.process.later(wait + self.process.world.delay(), self.read)
        elif self.open and self.inbox:
            if (message := self.inbox.pop(0)) is None:
                self.close()
            self.on_message(message)

    def close(self):
        if self.open:
            self.send(None)
            self.open = False
            self.process.ends.remove(self)

    def reset(self):
        """Both ends see it close, and what was on its way is lost."""
        for end in (self, self.peer):
            end.inbox[:] = [None]
            end.process.later(0, end.read)
