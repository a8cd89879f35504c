"""Parse an mpiexec command line into the job's flags and its `:` sections.

click would read an unknown `-foo` as `-f oo`, knows no sections, and its import would delay every job by
about as long as MPI_Init takes.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from mpj.core.errors import UserError, printable
from mpj.daemon.plan import open_mpi
from mpj.launcher.options import interpreter
from mpj.launcher.options.flags import BY_SPELLING, FLAGS, Flag
from mpj.launcher.options.mapping import Binding
from mpj.launcher.staging.sources import read_text

_Given = list[tuple[Flag, object]]
_SETTINGS = ("HYDRA_", "I_MPI_", "MPIEXEC_", "OMPI_MCA_", "PRTE_MCA_")
# Those of our spellings that only one of the two launchers named mpiexec has.
_ONLY = {
    "hydra": "f hosts ppn genv env genvlist envlist genvnone envnone genvall envall l prepend-rank prepend-pattern "
    "outfile-pattern errfile-pattern configfile launcher launcher-exec bootstrap iface usize rmk rankmap order-nodes",
    "openmpi": "H N npernode x mca prtemca tune app wd oversubscribe nooversubscribe allow-run-as-root tag-output rf "
    "use-hwthread-cpus cpus-per-rank rank-by rankfile cpu-list cpu-set output-filename prefix default-hostfile "
    "display-map display-allocation timestamp-output merge-stderr-to-stdout",
}
_PEER_OF = {spelling: peer for peer, spellings in _ONLY.items() for spelling in spellings.split()}
_PEER = Flag("peers", "", None, "", multiple=True)  # a note of the launcher that a flag came from
_PLACING = ("host_file", "hosts", "rankfile", "mapping", "rank_by", "per_host", "bootstrap", "no_local")
_QUOTED = r"""'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\."""


class Part(NamedTuple):
    flags: SimpleNamespace
    argv: list[str]


class CommandLine(NamedTuple):
    flags: SimpleNamespace
    parts: list[Part]
    drop_in: bool = False  # the command was called mpiexec or mpirun, so it does as those do where mpjrun differs
    peer: str | None = None  # with `drop_in`, the launcher that was meant: hydra or openmpi

    @property
    def torchrun(self) -> bool:
        """Whether a size that is left out is torchrun's. mpirun has --max-restarts too."""
        return "torchrun" in self.flags.peers and not self.drop_in


def parse(words: list[str], drop_in: bool = False) -> CommandLine:
    job: _Given = []
    parts = list(_cut(words, job, [], drop_in))
    if (path := _settings(job).config_file) is not None:
        if len(parts) > 1 or parts[0][1]:
            raise UserError(f"the programs are in {path}, so the command line cannot name one too")
        parts = _read_sections(path, job, parts[0][0])
    flags = _settings(job)
    if flags.yarn or flags.yarn_queue or flags.container_memory or flags.container_cores:
        from mpj.launcher.options import yarn_flags

        job += _translated(yarn_flags.translated(flags, sum(_settings(own).size or 1 for own, _ in parts)), "-yarn")
        flags = _settings(job)
    peer = _peer(flags) if drop_in else None
    given = flags.mca or flags.prte_mca or flags.tune
    given = given or any(name.startswith(_SETTINGS) for name in [*os.environ, *dict(flags.genv)])
    if (given or peer == "openmpi") and not (flags.help or flags.version):
        _add_settings(job, parts[0][0], peer)
    return CommandLine(_settings(job), [Part(_settings(own), argv) for own, argv in parts], drop_in, peer)


def _peer(flags: SimpleNamespace) -> str:
    """The launcher whose flags these are, or if both have them, that of the MPI library."""
    if flags.mpi:
        return "openmpi" if flags.mpi == "openmpi" else "hydra"
    if told := [peer for peer in flags.peers if peer in _ONLY]:
        return str(told[0])
    if flags.mapping and flags.mapping.is_open_mpis:
        return "openmpi"
    return "openmpi" if open_mpi.is_default(interpreter.default(), dict(os.environ)) else "hydra"


def _add_settings(job: _Given, first: _Given, peer: str | None) -> None:
    """Add the flags that other launchers' variables and parameters stand for, where the command line has none."""
    from mpj.launcher.options import settings

    paths = [path for paths in _settings(job).tune for path in paths]
    for flag, value in _translated(list(settings.tuned(paths)), "--tune")[::-1]:
        (first if flag.section else job).insert(0, (flag, value))
    flags = _settings(job)
    for origin, words, typed in settings.find(flags, peer == "openmpi"):
        try:
            if words is None:
                raise UserError(f"{origin}: mpjrun has no such setting")
            found = _translated(words, origin)
            _check_setting(found, origin, bool(peer or typed))
        except UserError as error:
            if not flags.quiet:
                print(f"mpjrun: ignoring {printable(error.message)}", file=sys.stderr, flush=True)
            continue
        taken = {flag.name for flag, _ in job + first} - {"exports", "ssh_args"}
        for names in ({"host_file", "hosts"}, {"genvall", "genvnone", "genvlist"}, {"mapping", "rankfile"}):
            taken |= names if names & taken else set()
        if (flags.queue or flags.detach or flags.conf) and not typed:  # these place the ranks themselves
            taken |= {*_PLACING, *(() if flags.conf else ("bind_to", "cpu_list", "display_map", "display_allocation"))}
        for flag, value in found[::-1]:
            if flag.name not in taken:
                if flag.name in ("host_file", "default_host_file") and not os.path.exists(str(value)):
                    raise UserError(f"{origin} names the host file {value}, which does not exist")
                (first if flag.section else job).insert(0, (flag, value))


def _check_setting(found: _Given, origin: str, may_bind: bool) -> None:
    if not may_bind and any(flag.name == "bind_to" and value != Binding() for flag, value in found):
        raise UserError(f"{origin}: under the name mpjrun, only --bind-to binds ranks")


def _settings(given: _Given) -> SimpleNamespace:
    """A value for every flag. The last one wins, so that a command line can override an alias."""
    settings: dict[str, Any] = {flag.name: [] if flag.multiple else None if flag.value else False for flag in FLAGS}
    settings[_PEER.name] = []
    for flag, value in given:
        if flag.multiple:
            settings[flag.name].append(value)
        else:
            settings[flag.name] = value
    return SimpleNamespace(**settings)


def _cut(words: list[str], job: _Given, shared: _Given, strict: bool = False) -> Iterator[tuple[_Given, list[str]]]:
    """Yield each section's flags, which start as `shared`, and its program. Flags of the job go to `job`.

    The peers take some of those for each section, so if `strict`, two sections may not differ in them.
    """
    rest = words[::-1]
    while True:
        own, earlier = list(shared), {flag.name: value for flag, value in job} if strict else {}
        while rest and rest[-1].startswith("-") and rest[-1] != "-m":
            if (word := rest.pop()) == "--":
                break
            for flag, value in _read_flag(word, rest, word.partition("=")[0]):
                if (
                    flag.name in ("mapping", "per_host", "bind_to", "cpu_list")
                    and earlier.get(flag.name, value) != value
                ):
                    raise UserError(f"{word} holds for the whole job, so it cannot differ between sections")
                (own if flag.section else job).append((flag, value))
        argv = []
        while rest and rest[-1] != ":":
            argv.append(rest.pop())
        yield own, argv
        if not rest:
            return
        rest.pop()


def _read_flag(word: str, rest: list[str], origin: str) -> _Given:
    """One flag, with the values that it takes from the end of `rest`. Another launcher's may stand for several."""
    flag, joined = _recognise(word)
    value = _value(flag, origin, joined, rest)
    peer = flag.peer or _PEER_OF.get(word.partition("=")[0].lstrip("-"))
    notes: _Given = [(_PEER, peer)] if peer else []
    if flag.name:
        return [*notes, (flag, value)]
    assert isinstance(value, list)
    return notes + _translated(value, origin)


def _translated(words: list[str], origin: str) -> _Given:
    """The flags that another launcher's flag or setting stands for. Each has its value joined to it."""
    return [given for word in words for given in _read_flag(word, [], origin) if given[0] is not _PEER]


def _value(flag: Flag, spelling: str, words: list[str], rest: list[str]) -> object:
    if not flag.value:
        return True
    if not flag.words:
        return flag.value.parse()
    # MPJ Express's -src takes no value. A folder is never a program, so one that follows must be the value.
    if flag.name == "ship" and not (words or (rest and os.path.isdir(rest[-1]))):
        return "."
    words = words or (rest and [rest.pop()])
    if flag.words == 2 and words:  # Hydra also takes `-genv K=V`
        words = words[0].split("=", 1) if "=" in words[0] or not rest else [*words, rest.pop()]
    if len(words) < flag.words or not words[0]:
        raise UserError(f"{spelling} needs {flag.value.name} after it")
    try:
        return flag.value.parse(*words)
    except ValueError as error:
        raise UserError(f"{spelling}: {error}") from None


def _recognise(word: str) -> tuple[Flag, list[str]]:
    """The flag, and a value that is joined to it as in `--timeout=5` and `-n4`."""
    if word[-1].isdigit() and (joined := re.fullmatch(r"-(np?|N)(\d+)", word)):
        return BY_SPELLING[joined[1]], [joined[2]]
    spelling, equals, value = word.partition("=")
    flag = BY_SPELLING.get(spelling.removeprefix("-").removeprefix("-"))
    if not flag:
        from mpj.launcher.options import peers

        flag = peers.flag(spelling)
    if equals and not flag.words:
        raise UserError(f"{spelling} takes no value")
    return flag, [value] if equals else []


def _read_sections(path: str, job: _Given, shared: _Given) -> list[tuple[_Given, list[str]]]:
    parts = []
    for line, text in _logical_lines(read_text(path)):
        try:
            found: _Given = []
            cut = list(_cut(_words(text), found, shared))
            if any(flag.name == "config_file" for flag, _ in found):
                raise UserError("a file of sections cannot name another")
            for flags, argv in cut:
                if argv:
                    parts.append((flags, argv))
                elif flags != shared:
                    raise UserError("no program follows the flags")
        except (ValueError, UserError) as error:
            raise UserError(f"{path}:{line}: {error}") from None
        job += found
    if not parts:
        raise UserError(f"{path} names no program")
    return parts


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """A backslash at its end joins a line to the next."""
    pieces: list[str] = []
    for line, content in enumerate(io.StringIO(text + "\n\n", newline=None), 1):
        content = content.strip().lstrip("\ufeff")
        pieces.append("" if content.startswith("#") else content.removesuffix("\\"))
        if content.startswith("#") or not content.endswith("\\"):
            if any(pieces):
                yield line - len(pieces) + 1, " ".join(pieces)
            pieces = []


def _words(line: str) -> list[str]:
    """Split as a shell does, where `#` starts a comment only at the start of a word. shlex takes quadratic time."""
    words = []
    for word in re.finditer(rf"#.*|((?:[^ \t'\"\\]++|{_QUOTED})++)|([^ \t])", line):
        if word[2]:
            raise ValueError("No escaped character" if word[2] == "\\" else "No closing quotation")
        if word[1]:
            words.append(re.sub(_QUOTED, _unquoted, word[1]))
    return words


def _unquoted(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1]
