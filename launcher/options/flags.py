"""mpjrun's flags: their spellings, values and help."""

from typing import NamedTuple

from mpj.launcher.options import mapping, values
from mpj.launcher.options.values import Value, one_of


class Flag(NamedTuple):
    name: str
    spellings: str  # each takes one dash or two
    value: Value | None  # None for a switch
    help: str
    section: bool = False  # it belongs to one `:` section, not to the whole job
    multiple: bool = False
    peer: str = ""  # the launcher that it is from, for a flag that only stands for others

    @property
    def words(self) -> int:
        return len(self.value.name.split()) if self.value else 0


_COUNT = Value("N", values.count)
_SECONDS = Value("S", values.seconds)
_NAMES = Value("A,B", values.names)
_PATTERN = Value("PATTERN", values.pattern)
_JOBS = Value("JOB[,JOB]", values.jobs)
_PAIR = Value("K V", values.pair)
_LAUNCHERS = one_of("auto", "daemon", "ssh", "slurm", "fork", "rsh", "sge")
_BOOTSTRAPS = one_of("ssh", "rsh", "fork", "isolated", "slurm", "sge", "lsf", "pbs", "pbsdsh", "tm")

# fmt: off
TOPICS = {
    "Size": [
        Flag("size", "-n -np", _COUNT, "Ranks to start. Default: the slots given, else usable cores.", True),
        Flag("nodes", "-nn", _COUNT, "Use only the first N hosts."),
        Flag("per_host", "-ppn -N --npernode", _COUNT, "Ranks for each host in turn."),
        Flag("cpus_per_rank", "-nt --cpus-per-rank", _COUNT, "Cores, and so OpenMP threads, for each rank."),
        Flag("memory", "--mem", Value("SIZE", values.size),
             "Memory for each rank, such as 500M or 2G. A job that uses more is ended."),
        Flag("universe", "-usize", Value("N|system|infinite", values.universe),
             "MPI_UNIVERSE_SIZE, for a program that spawns."),
    ],
    "Hosts": [
        Flag("host_file", "-f -hostfile -machinefile -machinesfile", Value("FILE"), "A file of hosts.", True),
        Flag("hosts", "-hosts -host -H", Value("A,B:4"), "Hosts, with slots if wanted. With -f, it picks.", True, True),
        Flag("conf", "--conf", Value("FILE|URL"), "An mpjdev.conf, with a host@port@rank line for each rank."),
        Flag("mapping", "--map-by", Value("HOW", mapping.mapping),
             "slot, node, a unit such as core or numa, or ppr:N:UNIT; add :PE=N for cores per rank."),
        Flag("dry_run", "--dry-run", None, "Print the placement as an mpjdev.conf, and start nothing."),
    ],
    "Reaching them": [
        Flag("launcher", "--launcher", Value("auto|daemon|ssh|slurm|fork", _LAUNCHERS.parse),
             "auto tries a host's daemon, then this machine, then ssh."),
        Flag("ssh", "-launcher-exec", Value("PROGRAM"), "What to run in place of ssh."),
        Flag("port", "-dport", Value("PORT", values.port), "The daemons' port. Default: 10055."),
        Flag("interface", "-iface", Value("NAME"), "MPI's interface. Default: the one that reached the node."),
        Flag("port_range", "--port-range", Value("LOW-HIGH", values.port_range),
             "MPI's ports, for ranks that the conf gives none."),
        Flag("listen", "--listen", Value("HOST[:PORT]", values.address),
             "For `mpjdaemon run`: which address this node is."),
    ],
    "Ranks": [
        Flag("mpi", "--mpi", one_of("mpich", "openmpi"), "The MPI library, for a wrapper that hides it."),
        Flag("mode", "--mode", one_of("process", "thread"), "What a rank is. Default: process."),
        Flag("bind_to", "--bind-to", Value("none|hwthread|core|socket|numa", mapping.binding),
             "Bind each rank to CPUs. Default: none. Also l3cache, core:N and the other launchers' forms."),
        Flag("gpus_per_rank", "-gpus-per-proc", _COUNT, "Give each rank this many of CUDA_VISIBLE_DEVICES."),
    ],
    "Code": [
        Flag("python", "--python", Value("PATH"), "The interpreter. Default: mpjrun's, if it has mpi4py.", True),
        Flag("entry", "--entry", Value("NAME|MOD:FUNC"), "What to run from a wheel.", True),
        Flag("wheels", "--with", Value("WHEEL"), "Another wheel to import from.", multiple=True),
        Flag("ship", "-src --ship", Value("[DIR]"), "Send a folder to the nodes, and run in it. Default: this one."),
        Flag("fetch", "--fetch", Value("DIR"), "Bring back what ranks write in the shipped folder. Implies --ship."),
        Flag("ship_ignored", "--ship-ignored", Value("PATTERN"),
             "Ship these git-ignored files too.", multiple=True),
        Flag("leave_ignored", "--leave-ignored", Value("PATTERN"),
             "Run without these git-ignored files; '*' is all that are not shipped.", multiple=True),
        Flag("install", "--install", None, "Give each node an environment with what the wheel or script requires."),
        Flag("requirements", "--requirements", Value("FILE"), "More to install. Implies --install.", multiple=True),
        Flag("find_links", "--find-links", Value("DIR"), "Wheels for --install, ahead of any index.", multiple=True),
        Flag("preload", "--preload", Value("A,B", values.modules),
             "Share these modules' imports too, although they are not audited.", multiple=True),
        Flag("no_preload", "--no-preload", None, "Start a fresh interpreter for each rank."),
        Flag("warm", "--warm", None, "Keep the imports in a server, for the next run. MPJ_WARM=1 does the same."),
        Flag("no_warm", "--no-warm", None, "Use no server, whatever MPJ_WARM says."),
        Flag("path", "-path", Value("DIR:DIR"), "Where to look for the program, ahead of PATH.", True),
        Flag("wdir", "-wdir -wd", Value("DIR"), "The ranks' working folder.", True),
        Flag("config_file", "-configfile --app", Value("FILE"), "Read the sections from a file, one on each line."),
    ],
    "Environment": [
        Flag("exports", "-x", Value("K[=V]", values.export),
             "Set a variable, or pass on mpjrun's own.", True, multiple=True),
        Flag("genv", "-genv", _PAIR, "Set a variable for every section.", multiple=True),
        Flag("env", "-env", _PAIR, "Set a variable for this section.", True, multiple=True),
        Flag("genvlist", "-genvlist", _NAMES, "Pass on only these variables.", multiple=True),
        Flag("envlist", "-envlist", _NAMES, "The same, for this section.", True, multiple=True),
        Flag("genvnone", "-genvnone", None, "Pass on no variables."),
        Flag("envnone", "-envnone", None, "The same, for this section.", True),
        Flag("genvall", "-genvall", None, "Pass on all variables, which is the default."),
        Flag("envall", "-envall", None, "The same, for this section.", True),
        Flag("mca", "--mca", _PAIR, "Set an Open MPI parameter.", multiple=True),
        Flag("torch_env", "--torch-env", None, "Set RANK, WORLD_SIZE, MASTER_ADDR and the rest, as torchrun does."),
    ],
    "Streams": [
        Flag("tag", "-l -prepend-rank --tag-output", None, "Start each line with its rank."),
        Flag("prefix", "-prepend-pattern", _PATTERN, "Start each line with this; %r is the rank, %h the host."),
        Flag("timestamps", "--timestamp-output", None, "Start each line with the time."),
        Flag("out_pattern", "-outfile-pattern", _PATTERN, "Send standard output to files; %j is the job, %a the task."),
        Flag("err_pattern", "-errfile-pattern", _PATTERN, "Send standard error to files."),
        Flag("output_dir", "--output-dir", Value("DIR"), "Also keep output, as rank-N.out and rank-N.err."),
        Flag("only_ranks", "--only-ranks", Value("0,2-3", values.rank_set), "Show only these ranks' output."),
        Flag("stdin", "--stdin", Value("RANK|none", values.rank_or_none), "Who reads input. Default: 0."),
        Flag("pty", "--pty", None, "Give that rank a terminal, as for an interactive shell."),
    ],
    "Ending": [
        Flag("timeout", "--timeout", _SECONDS, "End the job after this long. Default: MPIEXEC_TIMEOUT."),
        Flag("grace", "--grace", _SECONDS, "Time between asking ranks to stop and killing them. Default: 3."),
        Flag("lease", "--lease", Value("S", values.lease), "End the job if a node is silent so long. Default: 60."),
        Flag("keep_going", "--keep-going -disable-auto-cleanup", None, "Let the others run when a rank fails."),
        Flag("restarts", "--restarts", Value("N", values.whole), "Run a failed job again, up to N times."),
    ],
    "Debugging": [
        Flag("debug_rank", "--debug-rank", Value("R", values.whole),
             "Give this rank the terminal, for breakpoint() and for pdb after an exception."),
        Flag("report", "--report", Value("FILE"), "Write the cause, and each rank's status and usage, as JSON."),
        Flag("profile", "--profile", Value("DIR"), "Write each rank's cProfile file here, and show what costs most."),
        Flag("exit_codes", "-print-all-exitcodes", None, "List how every rank ended."),
    ],
    "Queue": [
        Flag("queue", "--queue", None, "Ask the scheduler for nodes, wait for them, and run here."),
        Flag("detach", "--detach", None, "Leave the job with the scheduler, and print its id."),
        Flag("batch", "--batch", None,
             "Run a script once, by its #SBATCH lines; an mpjrun in it uses the job's nodes. Default: detached."),
        Flag("scheduler", "--scheduler", Value("HOST[:PORT]"),
             "Or slurm:[PARTITION], yarn:[QUEUE] or drmaa:[CONTACT]. Default: MPJ_SCHEDULER, or this machine."),
        Flag("pool", "--pool", Value("GROUP.POOL"), "The share of the queue to use. Default: default.USER."),
        Flag("prefer", "--prefer", Value("HOSTS"), "Wait a little for these nodes, and then for their racks."),
        Flag("require", "--require", Value("HOSTS"), "Use no nodes but these.", multiple=True),
        Flag("exclude", "--exclude", Value("HOSTS"), "Use none of these nodes.", multiple=True),
        Flag("priority", "--priority", Value("N", values.priority), "Higher goes first in its pool. Default: 0."),
        Flag("deadline", "--deadline", Value("S|TIME", values.moment), "Earlier goes first in a deadline pool."),
        Flag("name", "--name", Value("NAME"), "What listings call the job. Default: its program."),
        Flag("hold", "--hold", None, "Do not start until `mpjctl release`."),
        Flag("array", "--array", Value("1-200[:STEP][%AT_ONCE]", values.tasks),
             "With --detach, run the job once for each index, which is in MPJ_TASK_ID."),
        Flag("after", "--after", _JOBS, "Start when these have succeeded, and never if one fails.", multiple=True),
        Flag("after_any", "--after-any", _JOBS, "Start when these have ended, in any way.", multiple=True),
    ],
    "General": [
        Flag("help", "-h --help", None, "Show a summary. After it, a topic or `all` explains each flag."),
        Flag("version", "--version", None, "Show the version."),
        Flag("verbose", "-v -verbose", None, "Say how the ranks are started."),
        Flag("quiet", "-q", None, "Leave out the verdict on a job's ranks."),
        Flag("oversubscribe", "--oversubscribe", None, "The default, except beyond an allocation's CPUs."),
        Flag("default", "--allow-run-as-root", None, "Accepted: this is the default."),
        Flag("hwthreads", "--use-hwthread-cpus", None,
             "Count hardware threads as cores. That is the default, except behind a link named mpirun."),
    ],
    "MPJ Express's flags": [
        Flag("device", "-dev", one_of("niodev", "native", "multicore", "hybdev"),
             "MPJ Express's name for the mode: the last two are threads."),
        Flag("mpj_args", "--mpj-args", None, "Put `rank conf device` before the program's arguments."),
        Flag("switch_limit", "-psl", Value("BYTES"), "The protocol switch limit. Accepted: the MPI library decides."),
        Flag("yarn", "-yarn", None, "Run on YARN, with a container for each rank: --queue --scheduler yarn: -ppn 1."),
        Flag("yarn_queue", "-yarnQueue", Value("QUEUE"), "YARN's queue. Implies -yarn."),
        Flag("name", "-appName", Value("NAME"), "The same as --name."),
        Flag("container_memory", "-containerMem", Value("MB", values.megabytes), "Memory for each container."),
        Flag("container_cores", "-containerCores", _COUNT, "Cores for each container."),
    ],
}
# Other launchers' flags that do something new. They are no keywords of `mpj.run`.
FROM_PEERS = [
    Flag("default_host_file", "--default-hostfile", Value("FILE"), "Hosts for a job that has no others."),
    Flag("rankfile", "--rankfile -rf", Value("FILE"), "Each rank's host and cores, as `rank 0=a slot=0-1`."),
    Flag("rankmap", "-rankmap", Value("0,0,1"), "Each rank's host, by its number."),
    Flag("rank_by", "--rank-by", Value("HOW", mapping.ranking), "Number the ranks by slot, node, fill or a unit."),
    Flag("no_local", "--nolocal", None, "Put no rank on this machine."),
    Flag("no_oversubscribe", "--nooversubscribe", None, "Refuse more ranks than slots."),
    Flag("host_order", "-order-nodes", one_of("ascending", "descending"), "Sort the hosts by their slots."),
    Flag("manager", "-rmk", Value("NAME"), "With `user`, pay no heed to an allocation."),
    Flag("cpu_list", "--cpu-list --cpu-set", Value("0,2-3", values.numbers), "Use only these cores of each node."),
    Flag("memory_policy", "-membind", Value("none|firsttouch", values.memory_policy), "Accepted: Linux does so."),
    Flag("report_bindings", "--report-bindings", None, "Say which CPUs each rank is bound to."),
    Flag("display_map", "--display-map", None, "Print each host's ranks, and run."),
    Flag("display_allocation", "--display-allocation", None, "Print each host's slots, and run."),
    Flag("report_pid", "--report-pid", Value("FILE|-|+"), "Write mpjrun's process id; - is stdout and + stderr."),
    Flag("bootstrap", "-bootstrap", Value("NAME", _BOOTSTRAPS.parse), "ssh, rsh, fork, or an allocation's manager."),
    Flag("agent", "-bootstrap-exec", Value("COMMAND", values.shell_words), "What to run for ssh, with arguments."),
    Flag("ssh_args", "-bootstrap-exec-args", Value("ARGS", values.shell_words), "Arguments for ssh.", multiple=True),
    Flag("install_prefix", "--prefix", Value("DIR"), "Put DIR/bin on PATH, and DIR/lib on LD_LIBRARY_PATH."),
    Flag("prte_mca", "--prtemca", _PAIR, "Set a parameter of Open MPI 5's launcher.", multiple=True),
    Flag("tune", "--tune", Value("FILE,FILE", values.names), "Read -x and --mca flags from files.", multiple=True),
    Flag("output_files", "--output-filename", Value("DIR[:nojobid,nocopy]", values.output_files),
         "Also keep output, as DIR/1/rank.N/stdout and stderr."),
    Flag("merge", "--merge-stderr-to-stdout", None, "Send the ranks' standard error where their output goes."),
]
# fmt: on

FLAGS = [flag for flags in TOPICS.values() for flag in flags] + FROM_PEERS
BY_SPELLING = {spelling.lstrip("-"): flag for flag in FLAGS for spelling in flag.spellings.split()}
