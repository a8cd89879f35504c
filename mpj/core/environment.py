"""What --install needs to know: the job's requirements, and each node's interpreter."""

import os

import msgspec
from msgspec import Struct


class Requirements(Struct, frozen=True, kw_only=True):
    """What the user's files said when the job was given. Those of its wheels are read from the wheels."""

    files: dict[str, str] = {}  # the text of each requirements file, script's block or pyproject.toml, by a new name
    roots: list[str] = []  # the names of those that no other includes
    locks: list[str] = []  # the names of those that are a pylock.toml
    originals: dict[str, str] = {}  # by name, the path of each that uv must read where it is
    settings: str | None = None  # a uv.toml, in place of the settings that uv would find in the job's folder
    projects: list[str] = []  # local folders to build
    pythons: dict[str, str] = {}  # by script, its requires-python
    find_links: list[str] = []
    caller: str = ""  # the minor version of the launcher's Python, such as 3.11
    uses_mpi4py: bool = False  # the launcher's own environment has it, so the program may need it undeclared


class Platform(Struct, frozen=True, kw_only=True):
    """All that decides which packages an interpreter needs. Nodes that are equal in it get the same ones."""

    python: str  # its version
    variant: str  # such as cpython, or cpythont without the GIL
    machine: str
    glibc: str  # empty for musl
    mpi4py: str = ""  # the version that it has
    mpi: str = ""  # the kind of MPI library that it has: mpich, which includes its relatives, or openmpi

    def __str__(self) -> str:
        return f"Python {self.python}, {self.machine}, {f'glibc {self.glibc}' if self.glibc else 'musl'}"


class Interpreter(Struct, frozen=True, kw_only=True):
    """What mpj/host/python_probe.py prints."""

    platform: Platform
    path: str
    base: str  # the executable behind any venv
    sites: list[str]  # the folders of its installed packages
    packages: str  # where a venv made from it has those, relative to its prefix
    library: str = ""  # the MPI library that mpi4py's wheel loads

    @classmethod
    def parse(cls, output: bytes) -> "Interpreter":
        """Raises ValueError for anything else. Start-up hooks and login scripts may have printed before the NUL."""
        import json  # which can carry a path that is not UTF-8

        return msgspec.convert(json.JSONDecoder().raw_decode(os.fsdecode(output).rpartition("\0")[2])[0], cls)
