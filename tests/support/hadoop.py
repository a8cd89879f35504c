"""A real ResourceManager and three NodeManagers on loopback, from the jars that `make test-yarn` downloads."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import psutil

from support.sandbox import LIMIT, ROOT, Running

HADOOP = os.environ.get("HADOOP", "3.3.6")
JARS = ROOT / f".venv-hadoop-{HADOOP}"
_QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_SITE = {
    "yarn.minicluster.control-resource-monitoring": "true",
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 4096,
    "yarn.nodemanager.resource.cpu-vcores": 4,
    "yarn.nodemanager.resource.memory.enforced": "false",  # or else it counts on cgroups, and kills nothing
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.resource-monitor.interval-ms": 300,
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.scheduler.minimum-allocation-mb": 512,
    "yarn.scheduler.maximum-allocation-mb": 4096,
}
_QUEUES = {
    "root.queues": "default,small",
    "root.default.capacity": 80,
    "root.default.user-limit-factor": 10,
    "root.small.capacity": 20,
    "root.small.maximum-capacity": 25,
    "root.small.user-limit-factor": 10,
    "maximum-am-resource-percent": 1,
}
_LOGGING = """log4j.rootLogger=INFO,all
log4j.appender.all=org.apache.log4j.ConsoleAppender
log4j.appender.all.target=System.err
log4j.appender.all.layout=org.apache.log4j.TTCCLayout
"""
# These jars lack Hadoop's shell scripts, so this stands in for `yarn`, and runs the class that the real one does.
_YARN = """#!/bin/sh
classpath=$HADOOP_CONF_DIR:{jars}
[ "$1" = classpath ] && exec echo "$classpath"
exec {java} -cp "$classpath" org.apache.hadoop.yarn.client.cli.ApplicationCLI "$@"
"""


class Application(NamedTuple):
    id: str
    name: str
    queue: str
    status: str  # UNDEFINED until it has ended
    containers: str
    memory: str
    diagnostics: str


def write_settings(path, settings):
    rows = (f"<property><name>{name}</name><value>{escape(str(value))}</value></property>" for name, value in settings)
    path.write_text(f"<configuration>{''.join(rows)}</configuration>")


class Yarn:
    def __init__(self, folder, heartbeat_ms=200):
        assert JARS.is_dir(), "run `make test-yarn`, which downloads Hadoop"
        self.folder, self.conf = folder, folder / "clients"
        server = folder / "server"
        for path in (server, self.conf, folder / "bin"):
            path.mkdir(parents=True)
        pace = "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", heartbeat_ms
        write_settings(server / "yarn-site.xml", [*_SITE.items(), pace])
        queues = ((f"yarn.scheduler.capacity.{name}", value) for name, value in _QUEUES.items())
        write_settings(server / "capacity-scheduler.xml", queues)
        for path in (server, self.conf):
            (path / "log4j.properties").write_text(_LOGGING)
        java = [shutil.which("java"), *_QUICK]
        (script := folder / "bin" / "yarn").write_text(
            _YARN.format(jars=shlex.quote(f"{JARS}/*"), java=shlex.join(java))
        )
        script.chmod(0o755)
        options = [
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            f"-Djava.io.tmpdir={server}",
            "-cp",
            f"{server}:{JARS}/*",
        ]
        command = [*java, *options, Path(__file__).with_name("yarn") / "Cluster.java", self.conf]
        with open(folder / "cluster.log", "wb") as log:
            self._process = Running(command, cwd=server, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)

    def __enter__(self):
        try:
            self._process.read_until("ready\n")
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, *_):
        with self._process:
            try:
                self._process.communicate(timeout=LIMIT)
            finally:
                self._process.kill()

    def attach(self, sandbox):
        sandbox.env |= {"HADOOP_CONF_DIR": str(self.conf), "PATH": f"{self.folder}/bin:{sandbox.env['PATH']}"}
        sandbox.env["XDG_CACHE_HOME"] = str(self.folder / "cache")  # so that the master is compiled once
        sandbox.flags = ["--queue", "--scheduler", "yarn:"]
        sandbox.watched += [self._unfinished, self._processes]

    def _unfinished(self):
        return [job for job in self.applications() if job.status == "UNDEFINED"]

    def _processes(self):
        """Those in containers, whether or not they still descend from the NodeManagers."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LOCAL_DIRS", "").startswith(str(self.folder)):
                    found.append(process)
        return found

    def tell(self, line):
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()
        self._process.seen = b""
        self._process.read_until("(?m)^ready\n")
        return self._process.seen.decode().splitlines()[:-1]

    def applications(self):
        """All that YARN knows, the latest last."""
        return sorted(Application(*line.split("\t")) for line in self.tell("list"))

    def latest(self):
        return self.applications()[-1]
