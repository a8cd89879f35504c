"""The PMI-1 server of one node, with no I/O: requests in, replies and coordinator messages out."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from mpj.core import messages
from mpj.core.errors import printable
from mpj.core.messages import App, BarrierIn, Failing, Joined, Message, NameRequest, Spawn
from mpj.core.spec import World
from mpj.daemon.pmi.pmi_protocol import Parser, ProtocolError, Request, process_mapping, reply

MAX_NAME, MAX_KEY, MAX_VALUE = 256, 64, 1024


class Reply(NamedTuple):
    rank: int
    data: bytes


class PendingQuery(NamedTuple):
    """A request that the coordinator must answer, and the function that turns its answer into the rank's reply."""

    about: NameRequest | Spawn
    then: Callable[[bytes | None], Reply]


Action = Reply | PendingQuery | Message
State = Literal["unused", "initialized", "finalized"]


class _Barrier(Struct):
    members: list[int] | None
    missing: set[int]  # local members that have yet to arrive
    tag: bytes
    arrived: list[int] = []
    announced: bool = False


class PmiServer:
    """Serves one world. Its methods and actions number ranks within the job; only PMI's text uses world ranks."""

    def __init__(self, world: World, node: int, values: dict[bytes, bytes]) -> None:
        """`values` is the key-value store, which a node's worlds share. Each key is prefixed with its world's name."""
        self._world = world
        self._appnums = dict(zip(world.ranks, world.appnums, strict=True))
        self._node = node
        self._parsers = {rank: Parser() for rank, where in zip(world.ranks, world.nodes, strict=True) if where == node}
        self._values = values
        self._spawns: dict[int, list[Request]] = {}  # the parts of a request so far
        self._unshared: list[tuple[bytes, bytes]] = []
        self._barriers: dict[str, _Barrier] = {}
        self._joined = False
        self._ended: set[int] = set()
        self._excused: set[int] = set()
        self.states: dict[int, State] = dict.fromkeys(self._parsers, "unused")
        # Without the mapping, MPICH finds its neighbours by exchanging host names.
        if len(mapping := process_mapping(world.nodes)) < MAX_VALUE:
            self.preset([(b"PMI_process_mapping", mapping)])

    def receive(self, rank: int, data: bytes) -> list[Action]:
        actions: list[Action] = []
        try:
            for request in self._parsers[rank].feed(data):
                actions += self._answer(rank, request)
        except (ProtocolError, KeyError, ValueError) as error:
            self._parsers[rank] = Parser()
            what = str(error) if isinstance(error, ProtocolError) else f"a malformed request ({error!r})"
            actions.append(Failing(rank, "garbled", 1, printable(what)))
        return actions

    def rank_ended(self, rank: int, excused: bool = False) -> list[Action]:
        """Note that a rank has exited. Barriers go on without an `excused` rank; otherwise they report it missing."""
        (self._excused if excused else self._ended).add(rank)
        return [action for name in self._barriers for action in self._announce(name)]

    def preset(self, pairs: list[tuple[bytes, bytes]]) -> None:
        self._values.update((self._key(key), value) for key, value in pairs)

    def barrier_out(self, name: str) -> list[Action]:
        barrier = self._barriers.pop(name)
        return [Reply(rank, reply("barrier_out", tag=barrier.tag)) for rank in barrier.arrived]

    def _answer(self, rank: int, request: Request) -> list[Action]:
        def say(command: str, rc: int = 0, **fields: bytes | str | int) -> list[Action]:
            return [Reply(rank, reply(command, rc=rc, **fields))]

        match command := request["cmd"].decode():
            case "init":
                self.states[rank] = "initialized"
                refused = int(request["pmi_version"] != b"1")
                event: list[Action] = [] if self._joined else [Joined(rank)]
                self._joined = True
                return event + say("response_to_init", refused, pmi_version=1, pmi_subversion=2)
            case "get_maxes":
                return say("maxes", kvsname_max=MAX_NAME, keylen_max=MAX_KEY, vallen_max=MAX_VALUE)
            case "get_appnum":
                return say("appnum", appnum=self._appnums[rank])
            case "get_my_kvsname":
                return say("my_kvsname", kvsname=self._world.name)
            case "get_universe_size":
                return say("universe_size", size=self._world.universe)
            case "put":
                key, value = request["key"], request["value"]
                if len(key) > MAX_KEY or len(value) > MAX_VALUE:
                    return say("put_result", 1, msg="key_or_value_is_too_long")
                self._values[self._key(key)] = value
                if len(self._parsers) < len(self._world.ranks):
                    self._unshared.append((self._key(key), value))
                return say("put_result")
            case "get":
                if (found := self._values.get(self._key(request["key"]))) is None:
                    return say("get_result", 1, msg="key_not_found")
                return say("get_result", value=found)
            case "barrier_in":
                return list(self._enter(rank, request.get("group", b"WORLD:0").decode()))
            case "publish_name" | "unpublish_name" | "lookup_name":
                verb = command.removesuffix("_name")
                about = NameRequest(verb, request["service"], request.get("port", b""))
                return [PendingQuery(about, lambda port: Reply(rank, _name_reply(verb, port)))]
            case "spawn":
                self._spawns.setdefault(rank, []).append(request)
                if request["spawnssofar"] != request["totspawns"]:
                    return []
                spawn = _spawn(rank, self._spawns.pop(rank))
                return [PendingQuery(spawn, lambda world: Reply(rank, reply("spawn_result", rc=int(world is None))))]
            case "finalize":
                self.states[rank] = "finalized"
                return say("finalize_ack")
            case "singleton_ended":  # our own command; see singleton_relay.py
                return [] if self.states[rank] == "finalized" else [Failing(rank, "left", 1)]
            case "abort":
                return [aborted(rank, int(request.get("exitcode", 1)))]
        raise ProtocolError(f"the unknown command {command[:60]}")

    def _key(self, key: bytes) -> bytes:
        return self._world.name.encode() + b" " + key

    def _enter(self, rank: int, group: str) -> Iterator[Action]:
        """Enter a rank into a barrier. `group` is WORLD, NODE or a list of ranks, then a colon and a tag."""
        who, _, tag = group.rpartition(":")
        name = f"{self._world.name} {group}" + (f"@{self._node}" if who == "NODE" else "")
        if name not in self._barriers:
            everyone = None if self._world.is_whole_job else self._world.ranks
            members = everyone if who == "WORLD" else [*self._parsers] if who == "NODE" else self._listed(who)
            local = set(self._parsers) if members is None else self._parsers.keys() & members
            self._barriers[name] = _Barrier(members, local, tag.encode())
        barrier = self._barriers[name]
        if rank not in barrier.missing:
            raise ProtocolError("a barrier that it is not due in")
        barrier.missing.remove(rank)
        barrier.arrived.append(rank)
        return self._announce(name)

    def _listed(self, ranks: str) -> list[int]:
        members = [int(rank) for rank in ranks.split(",")]
        if not all(0 <= rank < len(self._world.ranks) for rank in members):
            raise ProtocolError("a barrier with ranks that the job does not have")
        return [self._world.ranks[rank] for rank in members]

    def _announce(self, name: str) -> Iterator[Action]:
        """Tell the coordinator, once, when all local members are in the barrier or one of them can never come."""
        barrier = self._barriers[name]
        barrier.missing -= self._excused
        if not barrier.announced and (not barrier.missing or not self._ended.isdisjoint(barrier.missing)):
            barrier.announced = True
            yield from messages.in_batches(self._unshared)
            self._unshared = []
            yield BarrierIn(name, barrier.members, complete=not barrier.missing)


def _name_reply(verb: str, port: bytes | None) -> bytes:
    if port is None:
        return reply(f"{verb}_result", rc=1, msg="name_is_taken" if verb == "publish" else "name_is_not_published")
    return reply(f"{verb}_result", rc=0, **({"port": port} if port else {}))


def _spawn(rank: int, parts: list[Request]) -> Spawn:
    def pairs(part: Request, kind: str) -> list[tuple[bytes, bytes]]:
        count = int(part.get(f"{kind}_num", 0))
        return [(part[f"{kind}_key_{index}"], part[f"{kind}_val_{index}"]) for index in range(count)]

    apps = []
    for part in parts:
        info = dict(pairs(part, "info"))
        argv = [part["execname"], *(part[f"arg{index + 1}"] for index in range(int(part["argcnt"])))]
        hosts = info.get(b"host") or info.get(b"hosts", b"")
        apps.append(App(int(part["nprocs"]), argv, info.get(b"wdir", b""), info.get(b"path", b""), hosts))
    return Spawn(rank, apps, pairs(parts[0], "preput"))


def aborted(rank: int, code: int) -> Failing:
    # A code such as 256 must not turn into success.
    return Failing(rank, "aborted", code % 256 or int(code != 0), str(code))
