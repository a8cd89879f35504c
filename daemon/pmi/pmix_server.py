"""A node's PMIx server: the program's own libpmix talks to the ranks, and we are its host.

libpmix calls the `_on_` methods in a thread of its own. Each copies its arguments, which do not outlive the call,
and returns what is to be done on the event loop.
"""

import asyncio
import ctypes as c
import hashlib
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from mpj.core import messages as m
from mpj.core.errors import BROKEN, UserError
from mpj.daemon.plan import libraries
from mpj.daemon.plan.plan import Plan
from mpj.daemon.pmi import libpmix as p
from mpj.daemon.pmi import pmi_server, pmix_world
from mpj.host import cleanup
from mpj.rank import protocol

_Task = Callable[[], object]
_GROUP_DATA = "pmix.grp.endpt"
# The `hash` store keeps no files. With no log of its own, libpmix hands Open MPI's help messages to us.
_SETTINGS = {"PMIX_MCA_gds": "hash", "PMIX_MCA_plog": "^stdfd,syslog,smtp", "PMIX_MCA_psec": "native"}


class Host(Protocol):
    """What the server needs of `wireup.Wireup`, which carries its requests to the rest of the job."""

    plan: Plan
    plans: list[Plan]
    running: dict[int, Plan]
    send: Callable[[m.Message], None]
    fail: Callable[[BaseException], None]

    def ask(self, about: m.Query, then: Callable[[bytes | None], None]) -> None: ...
    def failing(self, event: m.Failing) -> None: ...
    def print_for(self, rank: int | None, text: bytes) -> None: ...


class PmixServer:
    def __init__(self, library: str, wireup: Host) -> None:
        self.states: dict[int, pmi_server.State] = {}
        self._library = library
        self._wireup = wireup
        self._loop = asyncio.get_running_loop()
        self._plans: dict[bytes, Plan] = {}  # by name
        self._procs: dict[int, tuple[bytes, int]] = {}  # by rank
        self._earlier: Counter[int] = Counter()
        self._joined: set[bytes] = set()
        self._waiting: dict[str, Callable[[bytes, int], object]] = {}  # by barrier
        self._gathered: dict[str, bytearray] = defaultdict(bytearray)
        self._pinned: dict[int, object] = {}  # objects kept alive while libpmix may still read them
        self._pin_ids = itertools.count(1)
        self._release = p.Release(lambda pin_id: self._pinned.pop(pin_id, None))
        self._fetched = p.Fetched(self._on_fetched)
        self._start(wireup.plan)

    def _start(self, plan: Plan) -> None:
        for name in [name for name in os.environ if name.startswith("PMIX_")]:
            del os.environ[name]
        os.environ.update(_SETTINGS)
        os.makedirs(cleanup.segment_folder(plan.scratch), 0o700, exist_ok=True)
        try:
            self._lib = c.CDLL(self._library, c.RTLD_GLOBAL)
        except OSError as error:
            raise UserError(f"Open MPI needs a PMIx server, but: {error}", BROKEN) from None
        self._upcalls = {place: self._upcall(name, types) for name, (place, types) in p.UPCALLS.items()}
        module = p.Module()
        for place, upcall in self._upcalls.items():
            module[place] = c.cast(upcall, c.c_void_p)
        info = p.infos(
            [
                ("pmix.srvr.tmpdir", p.STRING, plan.scratch),
                ("pmix.sys.tmpdir", p.STRING, plan.scratch),
                ("pmix.srv.nspace", p.STRING, f"mpjrun_{plan.start.job_id}"),
                ("pmix.srv.rank", p.RANK, plan.start.node),
                ("pmix.hname", p.STRING, plan.start.name),
                ("pmix.fqdn", p.BOOL, True),
                ("pmix.srvr.share", p.BOOL, True),
            ]
        )
        self._call("server_init", module, info, c.c_size_t(len(info)))

    def _call(self, name: str, *args: object) -> None:
        if (status := getattr(self._lib, f"PMIx_{name}")(*args)) not in (p.SUCCESS, p.DONE_AT_ONCE):
            raise UserError(f"cannot serve PMIx with {self._library}: PMIx_{name} returned {status}", BROKEN)

    def _upcall(self, name: str, types: list[Any]) -> Any:
        def call(*args: Any) -> int:
            try:
                task = getattr(self, f"_on_{name}")(*args)
            except Exception as error:
                task = partial(self._wireup.fail, error)
            if isinstance(task, int):
                return task
            self._loop.call_soon_threadsafe(task)
            return p.SUCCESS

        return c.CFUNCTYPE(c.c_int, *types, c.c_void_p)(call)

    # For the shepherd

    def add(self, plan: Plan) -> None:
        world, name = plan.world, plan.kvs_name.encode()
        self._plans[name] = plan
        self._procs |= {rank: (name, index) for index, rank in enumerate(world.ranks)}
        local = [rank for rank, node in zip(world.ranks, world.nodes, strict=True) if node == plan.start.node]
        parent = None if world.parent is None else p.Proc(*self._procs[world.parent])
        os.mkdir(pmix_world.folder(plan))
        info = p.infos(pmix_world.keys(plan, parent, self._earlier, self._oversubscribed()))
        self._call("server_register_nspace", name, len(local), info, c.c_size_t(len(info)), None, None)
        for rank in local:
            proc = c.byref(p.Proc(*self._procs[rank]))
            self._call("server_register_client", proc, os.geteuid(), os.getegid(), None, None, None)

    def variables(
        self, plan: Plan, rank: int, installation: libraries.Installation, guessed: bool
    ) -> dict[str, str | None]:
        name, index = self._procs[rank]
        given = p.Strings()
        self._call("server_setup_fork", c.byref(p.Proc(name, index)), c.byref(given))
        env = dict(os.fsdecode(pair).partition("=")[::2] for pair in p.strings(given))
        env |= pmix_world.variables(plan, index, self._oversubscribed(), installation, guessed)
        return {**dict.fromkeys(protocol.FAIL_WITHOUT_PMIX), **env, protocol.PMIX_NAMES: " ".join(env)}

    def handle(self, message: m.Message) -> None:
        match message:
            case m.Gathered(name, data):
                self._gathered[name] += data
            case m.BarrierOut(name, serial):
                self._waiting.pop(name)(bytes(self._gathered.pop(name, b"")), serial)
            case m.Question(_, _, m.Fetch(rank)):
                proc = c.byref(p.Proc(*self._procs[rank]))
                self._call("server_dmodex_request", proc, self._fetched, c.c_void_p(self._pin(message)))

    def _oversubscribed(self) -> bool:
        return len(self._wireup.running) > self._wireup.plan.cores

    def _pin(self, thing: object) -> int:
        self._pinned[pin_id := next(self._pin_ids)] = thing
        return pin_id

    def _rank(self, proc: p.Proc) -> int:
        return int(self._plans[proc.nspace].world.ranks[proc.rank])

    # Calls about one rank

    def _on_connected(self, proc: Any, _: object, done: Any, token: int) -> _Task:
        rank, world = self._rank(proc[0]), proc[0].nspace

        def task() -> None:
            self.states[rank] = "initialized"
            if world not in self._joined:
                self._joined.add(world)
                self._wireup.send(m.Joined(rank))

        return _then(task, done, token)

    def _on_finalized(self, proc: Any, _: object, done: Any, token: int) -> _Task:
        return _then(partial(self.states.__setitem__, self._rank(proc[0]), "finalized"), done, token)

    def _on_abort(self, proc: Any, _: object, code: int, *rest: Any) -> _Task:
        return _then(partial(self._wireup.failing, pmi_server.aborted(self._rank(proc[0]), code)), *rest[-2:])

    def _on_log(self, proc: Any, info: Any, count: int, *rest: Any) -> _Task:
        given = p.read(info, count)
        text = given.get(b"pmix.log.stderr") or given.get(b"pmix.log.stdout") or b""
        rank = self._rank(proc[0]) if proc and proc[0].nspace in self._plans else None
        return _then(partial(self._wireup.print_for, rank, text), *rest[-2:])

    def _on_control(self, *_: object) -> int:
        """libpmix itself removes the files that a rank registers, but only if its host has this call."""
        return p.NOT_SUPPORTED

    # Collectives

    def _enter_barrier(self, kind: str, procs: Any, data: bytes, then: Callable[[bytes, int], object]) -> _Task | int:
        members: set[int] = set()
        for proc in procs:
            if proc.nspace not in self._plans:  # another job's
                return p.NOT_SUPPORTED
            everyone = proc.rank == p.EVERY_RANK
            members.update(self._plans[proc.nspace].world.ranks if everyone else [self._rank(proc)])
        listed = sorted(members)
        name = f"pmix {kind} {hashlib.sha256(repr(listed).encode()).hexdigest()[:24]}"

        def task() -> None:
            self._waiting[name] = then
            for piece in m.in_pieces(name, data):
                self._wireup.send(piece)
            self._wireup.send(m.BarrierIn(name, listed, complete=True))

        return task

    def _give(self, done: Any, token: int, data: bytes | None, *_: object) -> None:
        status = p.NOT_FOUND if data is None else p.SUCCESS
        done(status, data or None, len(data or b""), token, self._release, self._pin(data))

    def _on_fence(self, procs: Any, count: int, *rest: Any) -> _Task | int:
        _, _, data, size, done, token = rest
        return self._enter_barrier("fence", procs[:count], c.string_at(data, size), partial(self._give, done, token))

    def _on_connect(self, procs: Any, count: int, *rest: Any) -> _Task | int:
        done, token = rest[-2:]
        return self._enter_barrier("connect", procs[:count], b"", lambda *_: done(p.SUCCESS, token))

    _on_disconnect = _on_connect

    def _on_group(self, leaving: int, name: bytes, procs: Any, count: int, *rest: Any) -> _Task | int:
        """PMIx_Group_construct, by which Open MPI gets a context id for a communicator made from a group."""
        info, info_count, done, token = rest
        if leaving:  # nothing needs undoing, and libpmix 5.0 frees a local group twice if the answer comes later
            return p.DONE_AT_ONCE
        members = (p.Proc * count)(*procs[:count])

        def then(data: bytes, serial: int) -> None:
            items: list[p.Item] = [("pmix.grp.ctxid", p.SIZE, 0xFFFFFFFF - serial), ("pmix.grp.mbrs", p.PROCS, members)]
            results = p.infos([*items, (_GROUP_DATA, p.BYTES, data)] if data else items)
            done(p.SUCCESS, results, len(results), token, self._release, self._pin(results))

        data = p.read(info, info_count).get(_GROUP_DATA.encode(), b"")
        return self._enter_barrier(f"group {name.hex()}", procs[:count], bytes(data), then)

    # Requests that the coordinator or another node answers

    def _on_fetch(self, proc: Any, _: object, __: int, done: Any, token: int) -> _Task | int:
        plan = self._plans.get(proc[0].nspace)
        if not plan or proc[0].rank >= len(plan.world.ranks):
            return p.NOT_FOUND
        return partial(self._wireup.ask, m.Fetch(self._rank(proc[0])), partial(self._give, done, token))

    def _on_fetched(self, status: int, data: int, size: int, pin_id: int) -> None:
        question = self._pinned.pop(pin_id)
        assert isinstance(question, m.Question)
        answer = m.Answer(question.node, question.ticket, None if status else c.string_at(data, size))
        self._loop.call_soon_threadsafe(self._wireup.send, answer)

    def _on_publish(self, _: object, info: Any, count: int, done: Any, token: int) -> _Task | int:
        given = p.read(info, count)
        names = [key for key in given if not key.startswith(b"pmix.")]
        if len(names) != 1 or not isinstance(value := given[names[0]], bytes | bytearray):
            return p.NOT_SUPPORTED
        typed = bytes([p.STRING if isinstance(value, bytes) else p.BYTES]) + value
        about = m.NameRequest("publish", names[0], typed, once=given.get(b"pmix.persist") == p.FIRST_READ)
        return partial(self._wireup.ask, about, lambda port: done(p.DUPLICATE if port is None else p.SUCCESS, token))

    def _on_unpublish(self, _: object, keys: Any, *rest: Any) -> _Task | int:
        done, token = rest[-2:]
        if len(names := p.strings(keys)) != 1:
            return p.NOT_SUPPORTED
        about = m.NameRequest("unpublish", names[0])
        return partial(self._wireup.ask, about, lambda port: done(p.NOT_FOUND if port is None else p.SUCCESS, token))

    def _on_lookup(self, proc: Any, keys: Any, info: Any, count: int, done: Any, token: int) -> _Task | int:
        if len(names := p.strings(keys)) != 1:
            return p.NOT_SUPPORTED
        found = p.Found(proc[0], names[0])

        def then(typed: bytes | None) -> None:
            if not typed:
                done(p.NOT_FOUND, None, 0, token)
                return
            p.load(found.value, typed[0], typed[1:])
            done(p.SUCCESS, c.byref(found), 1, token)

        about = m.NameRequest("lookup", names[0], wait=b"pmix.wait" in p.read(info, count))
        return partial(self._wireup.ask, about, then)

    def _on_spawn(self, proc: Any, info: Any, info_count: int, apps: Any, count: int, done: Any, token: int) -> _Task:
        def app(given: p.App) -> m.App:
            keys = p.read(info, info_count) | p.read(given.info, given.ninfo)
            wdir, hosts = keys.get(b"pmix.wdir") or given.cwd or b"", keys.get(b"pmix.host", b"")
            return m.App(given.maxprocs, [given.cmd, *p.strings(given.argv)[1:]], wdir, b"", hosts, _own(given.env))

        def then(world: bytes | None) -> None:
            name = None if world is None else self._wireup.plans[int(world)].kvs_name.encode()
            done(p.SUCCESS if name else p.FAILED_TO_LAUNCH, name, token)

        return partial(self._wireup.ask, m.Spawn(self._rank(proc[0]), list(map(app, apps[:count]))), then)


def _then(task: _Task, done: Any, token: int) -> _Task:
    def both() -> None:
        task()
        if done:
            done(p.SUCCESS, token)

    return both


def _own(env: Any) -> list[bytes]:
    """The variables to keep for spawned ranks: all but the MCA parameters that their own nodes will set."""
    chosen = (b"OMPI_MCA_orte_", b"OMPI_MCA_ess", b"OMPI_MCA_mpi_oversub", b"OMPI_MCA_btl_tcp_", b"OMPI_MCA_pmix")
    return [pair for pair in p.strings(env) if not pair.startswith(chosen) and b"_backing_directory=" not in pair]
