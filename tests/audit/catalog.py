"""The probes, and the environments that they run in."""

import ast
import functools
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
STANDARD_LIBRARY = "python"  # the name of its probe

# The list is read from the environment, since that is the one which its mpjrun obeys.
SURVEY = """
import importlib.metadata, importlib.util, json, sys
from mpj.rank.sharing.audited import PACKAGES
print(json.dumps({
    "base": sys.base_prefix,
    "distributions": [each.metadata["Name"] or "" for each in importlib.metadata.distributions()],
    "modules": [name for name in sys.argv[1:] if importlib.util.find_spec(name)],
    "entries": [[each.distributions, each.modules, each.imports] for each in PACKAGES],
}))
"""


def normal(distribution):
    return re.sub(r"[-_.]+", "-", distribution).lower()


def top_level(modules):
    return {module.partition(".")[0] for module in modules}


class Entry(NamedTuple):
    distributions: list
    modules: list
    imports: dict


class Probe:
    def __init__(self, path):
        self.path = path
        self.name = normal(path.stem)
        self.listed = path.parent.name == "listed"

    def __str__(self):
        return f"{self.path.parent.name}/{self.path.name}"

    @functools.cached_property
    def _statements(self):
        return ast.parse(self.path.read_text(), self.path).body

    @property
    def imports(self):
        """The dotted names in its unindented import statements."""
        names = set()
        for statement in self._statements:
            if isinstance(statement, ast.Import):
                names.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom) and statement.module != "probe":
                names.update(f"{statement.module}.{alias.name}" for alias in statement.names)
        return names

    @property
    def changes(self):
        for statement in self._statements:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "CHANGES":
                return ast.literal_eval(statement.value)
        return []


PROBES = [Probe(path) for kind in ("listed", "unlisted") for path in sorted((FOLDER / kind).glob("*.py"))]


class Environment:
    """A folder with bin/python and bin/mpjrun."""

    def __init__(self, prefix):
        self.bin = Path(prefix).absolute() / "bin"

    def __str__(self):
        return self.bin.parent.name

    @functools.cached_property
    def _survey(self):
        modules = top_level(name for probe in PROBES for name in probe.imports)
        command = [self.bin / "python", "-I", "-c", SURVEY, *modules]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)

    @property
    def path(self):
        """For PATH. A venv over a conda environment has its mpiexec there."""
        return f"{self.bin}:{self._survey['base']}/bin:/usr/bin:/bin"

    def entry(self, probe):
        entries = (Entry(*fields) for fields in self._survey["entries"])
        return next((entry for entry in entries if normal(entry.distributions[0]) == probe.name), None)

    def lacks(self, probe):
        """What would have to be installed for the probe to run."""
        missing = top_level(probe.imports) - set(self._survey["modules"])
        installed = set(map(normal, self._survey["distributions"]))
        if not probe.listed and probe.name not in installed:  # which it may import late, on purpose
            missing.add(probe.name)
        return sorted(missing)
