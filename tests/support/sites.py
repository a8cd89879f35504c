"""A site with Debian's Slurm and Grid Engine. Both have their master on rig1, and four slots on rig2 and on rig3.

Under Slurm, each of those also has four GPUs, for which copies of /dev/null stand in.
They listen on every address, so they run only inside the rig, and end with it.
"""

import contextlib
import os
import re
import stat
import tempfile
from functools import cached_property
from pathlib import Path

from support.rig import Rig
from support.sandbox import wait_until

WORKERS = (2, 3)
_SHARED, _TOOLS = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
# For the steps of a job that sets WITH_PROLOG, it does what sites' prologs and Slurm's network plugins do.
_TASK_PROLOG = """#!/bin/sh
[ -n "$WITH_PROLOG" ] && [ -n "$SLURM_STEP_ID" ] || exit 0
echo "export SCRATCH=/scratch/$SLURMD_NODENAME"
echo "export SLINGSHOT_VNIS=1$SLURM_NODEID"
echo "unset ONLY_FOR_LOGINS"
"""


def _edited(text, **settings):
    """Grid Engine's files have a name and a value on each line."""
    for name, value in settings.items():
        text = re.sub(rf"(?m)^{name} .*", f"{name} {value}", text)
    return text


class Site(contextlib.ExitStack):
    """Each manager starts when its variables are first asked for."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="site-")))
        self.folder.chmod(0o755)  # munge insists on that for every folder above its socket
        self.rig = self.enter_context(Rig(self.folder))
        self.rig.use_real_addresses()  # Grid Engine refuses a host whose name is a loopback address
        return self

    def attach(self, sandbox, variables):
        sandbox.env |= variables
        self.rig.attach(sandbox)

    def _run(self, number, variables, *command):
        return self.rig.run(number, "env", *(f"{name}={value}" for name, value in variables.items()), *command)

    @cached_property
    def slurm(self):
        (home := self.folder / "slurm").mkdir()
        env = {"SLURM_CONF": str(home / "slurm.conf")}
        settings = {
            "ClusterName": "site",
            "SlurmctldHost": "rig1",
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge.socket",
            "StateSaveLocation": home,
            "SlurmdSpoolDir": f"{home}/%n",
            "SlurmctldPidFile": f"{home}/master.pid",
            "SlurmdPidFile": f"{home}/%n.pid",
            "SlurmctldLogFile": f"{home}/master.log",
            "SlurmdLogFile": f"{home}/%n.log",
            "MailProg": "/bin/true",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0",
            "SlurmdParameters": "config_overrides",
            "TaskProlog": home / "task_prolog",
            "GresTypes": "gpu",
            "NodeName": "rig[2-3] CPUs=4 RealMemory=2000 Gres=gpu:4",
            "PartitionName": "main Nodes=ALL Default=YES",
        }
        (home / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        for number in range(4):
            os.mknod(home / f"gpu{number}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-3]\n")
        (home / "task_prolog").write_text(_TASK_PROLOG)
        (home / "task_prolog").chmod(0o755)
        (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # none is used, but it would look for one
        self._run(1, env, "mungekey", "--create", f"--keyfile={home}/munge.key")
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        self._run(1, env, "munged", f"--socket={home}/munge.socket", *files)
        self._run(1, env, "slurmctld")
        for number in WORKERS:
            (home / f"rig{number}").mkdir()
            self._run(number, env, "slurmd")
        wait_until(lambda: self._run(1, env, "sinfo", "--noheader", "--states=idle", "--format=%D") == "2\n")
        return env

    @cached_property
    def grid_engine(self):
        """Its parallel environment `mpi` lets a job start tasks with qrsh, and `loose` does not."""
        home = self.folder / "grid"
        env = {"SGE_ROOT": str(home), "SGE_CELL": "default"}
        self._install_grid_engine(home, env)
        self._run(1, env, "sge_qmaster")
        wait_until(lambda: self._run(1, env, "sh", "-c", "qconf -sm 2>/dev/null || true") == "root\n")

        def load(option, text):
            (home / "draft").write_text(text)
            self._run(1, env, "qconf", option, home / "draft")

        for number in (1, *WORKERS):
            self._run(1, env, "qconf", "-as", f"rig{number}")
        for number in WORKERS:
            self._run(1, env, "qconf", "-ah", f"rig{number}")
        quick = {"schedule_interval": "0:0:1", "flush_submit_sec": 1, "flush_finish_sec": 1}
        load("-Msconf", _edited(self._run(1, env, "qconf", "-ssconf"), **quick))
        for name, tight in [("mpi", "TRUE"), ("loose", "FALSE")]:
            fields = {"pe_name": name, "slots": 8, "allocation_rule": "$round_robin", "control_slaves": tight}
            fields |= dict.fromkeys(["user_lists", "xuser_lists", "start_proc_args", "stop_proc_args"], "NONE")
            fields |= dict.fromkeys(["job_is_first_task", "accounting_summary"], "FALSE")
            fields |= {"urgency_slots": "min", "qsort_args": "NONE"}
            load("-Ap", "".join(f"{key} {value}\n" for key, value in fields.items()))
        queue = {"qname": "main", "hostlist": "rig2 rig3", "slots": 4, "pe_list": "mpi loose", "shell": "/bin/sh"}
        load("-Aq", _edited(self._run(1, env, "qconf", "-sq"), load_thresholds="NONE", **queue))
        for number in WORKERS:
            self._run(number, env, "sge_execd")
        wait_until(lambda: not self._run(1, env, "qstat", "-f", "-qs", "u"))
        # Debian's libdrmaa crashes if it is loaded after the C library's malloc has been used.
        libraries = {"DRMAA_LIBRARY_PATH": "libdrmaa.so.1.0", "LD_PRELOAD": "libjemalloc.so.2"}
        return env | {name: str(next(Path("/usr/lib").glob(f"**/{file}"))) for name, file in libraries.items()}

    def _install_grid_engine(self, home, env):
        for folder in ("default/common", "spooldb", "qmaster/job_scripts", "execd"):
            (home / folder).mkdir(parents=True)
        for name in ("bin", "lib", "util", "utilbin"):
            (home / name).symlink_to(f"/var/lib/gridengine/{name}")

        def moved(name):
            return (_SHARED / name).read_text().replace("/var/spool/gridengine", str(home))

        (home / "default/common/act_qmaster").write_text("rig1\n")
        (home / "default/common/bootstrap").write_text(_edited(moved("default-bootstrap"), admin_user="none"))
        (home / "settings").write_text(
            _edited(moved("default-configuration"), min_uid=0, min_gid=0, mailer="/bin/true")
        )
        self._run(1, env, _TOOLS / "spoolinit", "berkeleydb", "libspoolb", home / "spooldb", "init")
        for part, source in [
            ("configuration", home / "settings"),
            ("complexes", _SHARED / "util/resources/centry"),
            ("usersets", _SHARED / "util/resources/usersets"),
            ("managers", "root"),
        ]:
            self._run(1, env, _TOOLS / "spooldefaults", part, source)
