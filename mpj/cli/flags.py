"""mpjrun's flags: their spellings, values and help."""

from typing import Any

import click

from mpj.cli import values
from mpj.cli.values import Parsed, one_of


class Flag(click.Option):
    """Any spelling takes one dash or two. A flag with no `value` is a switch."""

    def __init__(
        self, name: str, spellings: str, value: Any, text: str, section: bool = False, **settings: Any
    ) -> None:
        kind = Parsed(value, str) if isinstance(value, str) else value
        super().__init__([*spellings.split(), name], type=kind, is_flag=value is None, help=text, **settings)
        self.section = section  # it belongs to one `:` section, not to the whole job
        self.words = 0 if value is None else self.nargs


_COUNT = Parsed("N", values.count)
_SECONDS = Parsed("S", values.seconds)
_NAMES = Parsed("A,B", values.names)
_PATTERN = Parsed("PATTERN", values.pattern)
_PAIRS: dict[str, Any] = {"nargs": 2, "multiple": True}

# fmt: off
TOPICS = {
    "Size": [
        Flag("size", "-n -np", _COUNT, "Ranks to start. Default: the slots given, else usable cores.", True),
        Flag("nodes", "-nn", _COUNT, "Use only the first N hosts."),
        Flag("per_host", "-ppn -N --npernode", _COUNT, "Ranks for each host in turn."),
        Flag("cpus_per_rank", "-nt --cpus-per-rank", _COUNT, "Cores, and so OpenMP threads, for each rank."),
        Flag("universe", "-usize", Parsed("N|system|infinite", values.universe), "MPI_UNIVERSE_SIZE."),
    ],
    "Hosts": [
        Flag("host_file", "-f -hostfile -machinefile -machinesfile", "FILE", "A file of hosts.", True),
        Flag("hosts", "-hosts -host -H", "A,B:4", "A list of hosts, with slots if wanted.", True, multiple=True),
        Flag("conf", "--conf", "FILE|URL", "An mpjdev.conf, with a host@port@rank line for each rank."),
        Flag("mapping", "--map-by", Parsed("HOW", values.mapping),
             "slot, core, socket, node or ppr:N:node; add :PE=N for cores per rank."),
        Flag("dry_run", "--dry-run", None, "Print the placement as an mpjdev.conf, and start nothing."),
        Flag("launcher", "--launcher", one_of("auto", "fork"), "How to reach the hosts."),
    ],
    "Ranks": [
        Flag("device", "-dev", one_of("niodev", "native"), "MPJ Express's device name, given as MPJ_DEVICE."),
        Flag("bind_to", "--bind-to", one_of("none", "hwthread", "core", "socket", "numa"),
             "Bind each rank to CPUs. Default: none."),
        Flag("mpj_args", "--mpj-args", None, "Put `rank conf device` before the program's arguments."),
    ],
    "Code": [
        Flag("python", "--python", "PATH", "The interpreter. Default: the one that runs mpjrun.", True),
        Flag("entry", "--entry", "NAME|MOD:FUNC", "What to run from a wheel.", True),
        Flag("wheels", "--with", "WHEEL", "Another wheel to import from.", multiple=True),
        Flag("preload", "--preload", Parsed("A,B", values.modules),
             "More modules to import once, before the ranks are forked.", multiple=True),
        Flag("no_preload", "--no-preload", None, "Start a fresh interpreter for each rank."),
        Flag("path", "-path", "DIR:DIR", "Where to look for the program, ahead of PATH.", True),
        Flag("wdir", "-wdir -wd", "DIR", "The ranks' working folder.", True),
        Flag("config_file", "-configfile --app", "FILE", "Read the sections from a file, one on each line."),
    ],
    "Environment": [
        Flag("exports", "-x", "K[=V]", "Set a variable, or pass on mpjrun's own.", True, multiple=True),
        Flag("genv", "-genv", "K V", "Set a variable for every section.", **_PAIRS),
        Flag("env", "-env", "K V", "Set a variable for this section.", True, **_PAIRS),
        Flag("genvlist", "-genvlist", _NAMES, "Pass on only these variables.", multiple=True),
        Flag("envlist", "-envlist", _NAMES, "The same, for this section.", True, multiple=True),
        Flag("genvnone", "-genvnone", None, "Pass on no variables."),
        Flag("envnone", "-envnone", None, "The same, for this section.", True),
        Flag("genvall", "-genvall", None, "Pass on all variables, which is the default."),
        Flag("envall", "-envall", None, "The same, for this section.", True),
        Flag("mca", "--mca", "K V", "Set an Open MPI parameter.", **_PAIRS),
    ],
    "Streams": [
        Flag("tag", "-l -prepend-rank --tag-output", None, "Start each line with its rank."),
        Flag("prefix", "-prepend-pattern", _PATTERN, "Start each line with this; %r is the rank, %h the host."),
        Flag("timestamps", "--timestamp-output", None, "Start each line with the time."),
        Flag("out_pattern", "-outfile-pattern", _PATTERN, "Send standard output to files."),
        Flag("err_pattern", "-errfile-pattern", _PATTERN, "Send standard error to files."),
        Flag("output_dir", "--output-dir", "DIR", "Also keep output, as rank-N.out and rank-N.err."),
        Flag("only_ranks", "--only-ranks", Parsed("0,2-3", values.rank_set), "Show only these ranks' output."),
        Flag("stdin", "--stdin", Parsed("RANK|none", values.rank_or_none), "Who reads input. Default: 0."),
    ],
    "Ending": [
        Flag("timeout", "--timeout", _SECONDS, "End the job after this long. Default: MPIEXEC_TIMEOUT."),
        Flag("grace", "--grace", _SECONDS, "Time between asking ranks to stop and killing them. Default: 3."),
        Flag("keep_going", "--keep-going -disable-auto-cleanup", None, "Let the others run when a rank fails."),
        Flag("exit_codes", "-print-all-exitcodes", None, "List how every rank ended."),
    ],
    "General": [
        Flag("help", "-h --help", None, "Show this help."),
        Flag("version", "--version", None, "Show the version."),
        Flag("verbose", "-v -verbose", None, "Say how the ranks are started."),
        Flag("quiet", "-q", None, "Leave out the verdict on a job's ranks."),
        Flag("default", "--oversubscribe --allow-run-as-root --use-hwthread-cpus", None,
             "Accepted: these are the default."),
        Flag("switch_limit", "-psl", Parsed("BYTES", int), "Accepted: the MPI library decides."),
    ],
}
# fmt: on

FLAGS = [flag for flags in TOPICS.values() for flag in flags]
BY_SPELLING = {spelling.lstrip("-"): flag for flag in FLAGS for spelling in flag.opts}
