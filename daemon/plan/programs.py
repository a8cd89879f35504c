"""Resolve a section's PROGRAM on this node: a script, module, function, console script or executable."""

import contextlib
import os
import re
import sys
from typing import NamedTuple

from msgspec.structs import replace

from mpj.core.errors import NOT_FOUND, NOT_RUNNABLE, UserError
from mpj.core.spec import JobSpec, Section
from mpj.daemon.plan import python_command, wrappers
from mpj.daemon.plan.python_command import PythonCommand

_ANY_PYTHON = rb"#!(\s*\S*/env)?\s*(\S*/)?python[\d.]*\s*\n"
# A script that runs a launcher on itself, which would never end if each rank did the same.
_STARTS_ITSELF = rb"(?m)^(#!|.*\bexec\b).*\b(mpjrun|mpiexec|mpirun|srun|torchrun)\b"


class Program(NamedTuple):
    """A command that runs the program. `python` is set if our own entry code can run it, and so hook and fork it."""

    executable: str
    argv: list[str]
    python: PythonCommand | None = None
    wrapped: tuple[list[str], PythonCommand] | None = None  # the words of `nice` or the like, and its Python


def resolve(spec: JobSpec, section: Section, entry_point: str | None) -> Program:
    """`entry_point` is the function to call if the program is a wheel."""
    search = _Search(spec, section)
    word, *args = section.argv
    chosen = section.python or spec.python

    if spec.call:
        return _python(search, PythonCommand(chosen, [], "call", word, args))
    if entry_point:
        return _python(search, PythonCommand(chosen, [], "console", entry_point, args))
    if word == "-m":
        return _python(search, PythonCommand(chosen, [], "module", args[0], args[1:]))
    if python_command.is_function(word) and not search.file(word):
        return _python(search, PythonCommand(chosen, [], "function", word, args))
    if word.endswith((".py", ".pyz", ".pyc")):
        return _script(search, section, chosen, spec.obey_shebang)
    program = _command(search, section)
    return program if program.python else program._replace(wrapped=_wrapped(spec, section))


def _script(search: "_Search", section: Section, python: str, obey_shebang: bool) -> Program:
    """Resolve a Python file. An executable one's shebang counts if it is more than a Python, or `obey_shebang`."""
    word, *args = section.argv
    script = search.script(word)
    path, options = os.path.normpath(os.path.join(section.wdir, script)), []
    head = _read_head(path) if os.access(path, os.X_OK) and not section.python else b""
    if head.startswith(b"#!") and not re.search(_STARTS_ITSELF, head):
        plain = python_command.shebang(head)
        runner = b"".join(head[2:].partition(b"\n")[0].split()[:1])
        if (obey_shebang and runner) or (os.path.isfile(runner) and not re.match(_ANY_PYTHON, head) and not plain):
            return _command(search, replace(section, argv=[script if "/" in script else f"./{script}", *args]))
        if plain and (command := python_command.parse([*plain, script])) and command.target == script:
            options = command.options
    return _python(search, PythonCommand(python, options, "script", script, args))


def _wrapped(spec: JobSpec, section: Section) -> tuple[list[str], PythonCommand] | None:
    """Look behind known wrappers. Whatever is wrong with their program is left for them to say."""
    wrapper, argv = wrappers.split(section.argv)
    if wrapper and argv and "PATH" not in wrapper:
        paths = dict(word.split("=", 1) for word in wrapper if word.startswith("PATH="))
        inner = replace(section, argv=argv, python=None, search_path=[], env=section.env | paths)
        with contextlib.suppress(UserError):
            python = _command(_Search(spec, inner), inner).python
            if python and "=" not in python.interpreter:  # which `env` would take for a variable
                return wrapper, python
    return None


def _command(search: "_Search", section: Section) -> Program:
    """Resolve a command line as a shell would run it: an interpreter, a script with a shebang, or a binary."""
    word, *args = section.argv
    if python_command.is_interpreter(word):
        argv = [section.python or word, *args]
    else:
        path = search.executable(word)
        interpreter = python_command.shebang(_head(path))
        if not interpreter:
            return Program(path, section.argv)
        argv = [section.python or interpreter[0], *interpreter[1:], path, *args]
    if command := python_command.parse(argv):
        if command.kind == "script":
            command = command._replace(target=search.script(command.target, folders=True))
        return _python(search, command)
    path = search.executable(argv[0])
    return Program(path, [path, *argv[1:]])


def _python(search: "_Search", command: PythonCommand) -> Program:
    if command.interpreter == search.launchers_python and not os.path.exists(command.interpreter):
        advice = f"name another with --python, or add --install to use this node's own, {sys.executable}"
        raise UserError(f"the launcher's interpreter {command.interpreter} is not there; {advice}", NOT_FOUND)
    path = search.executable(command.interpreter)
    flag = {"module": ["-m"], "code": ["-c"]}.get(command.kind, [])
    argv = [path, *command.options, *flag, command.target, *command.args]
    return Program(path, argv, command._replace(interpreter=path))


def _read_head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(4096)
    except OSError:
        return b""  # a binary may be executable and not readable


def _head(path: str) -> bytes:
    head = _read_head(path)
    line = head.partition(b"\n")[0]
    if line.startswith(b"#!") and not python_command.shebang(head):
        if line.endswith(b"\r"):
            raise UserError(f"{path} has Windows line ends; convert it with dos2unix", NOT_RUNNABLE)
        interpreter = os.fsdecode(b"".join(line[2:].split()[:1]))
        if interpreter.startswith("/") and not os.path.exists(interpreter):
            raise UserError(f"{path} asks for the interpreter {interpreter}, which does not exist", NOT_FOUND)
    return head


class _Search:
    """Finds a program's file in the ranks' working folder, in the folder where the command was typed, or on PATH."""

    def __init__(self, spec: JobSpec, section: Section) -> None:
        self.launchers_python = spec.python
        self._wdir = section.wdir
        self._nearby = [section.wdir, spec.cwd]
        path = section.env.get("PATH", spec.environ.get("PATH", os.defpath))
        self._path = [os.path.join(section.wdir, folder) for folder in section.search_path + path.split(":")]

    def file(self, name: str) -> str | None:
        return next(filter(os.path.exists, (os.path.join(folder, name) for folder in self._nearby)), None)

    def script(self, name: str, folders: bool = False) -> str:
        """The name as typed if that finds it, so that sys.argv[0] is what the user expects."""
        path = self.file(name) or next(filter(os.path.isfile, self._on_path(name)), None)
        if not path:
            raise UserError(f"{name}: no such file", NOT_FOUND)
        if os.path.isdir(path) and not folders:
            raise UserError(f"{name} is a folder, not a program", NOT_RUNNABLE)
        if not os.access(path, os.R_OK):
            raise UserError(f"{name}: no permission to read it", NOT_RUNNABLE)
        return name if path == os.path.join(self._wdir, name) else path

    def executable(self, name: str) -> str:
        """As mpiexec does, this also finds a bare name in the working folder, after PATH."""
        candidates = self._on_path(name) + [os.path.join(folder, name) for folder in self._nearby]
        present = [path for path in candidates if name and os.path.exists(path)]
        for path in present:
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
        if not present:
            raise UserError(
                f"{name or repr(name)}: {'no such file' if '/' in name else 'command not found'}", NOT_FOUND
            )
        if os.path.isdir(present[0]):
            raise UserError(f"{name} is a folder, not a program", NOT_RUNNABLE)
        raise UserError(f"{name} is not executable; allow it with `chmod +x`", NOT_RUNNABLE)

    def _on_path(self, name: str) -> list[str]:
        return [] if "/" in name else [os.path.join(folder, name) for folder in self._path]
