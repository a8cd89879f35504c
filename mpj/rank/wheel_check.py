"""A script that checks whether this interpreter can run some unpacked wheels. If not, it prints a NUL and the reason.

    wheel_check.py PATH_OF_PACKAGING (WHEEL_NAME FOLDER)...

It loads mpjrun's copy of `packaging`, which the user's interpreter need not have, and so imports from it late.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import shlex
import sys


def borrow_packaging(path: str) -> None:
    spec = importlib.util.spec_from_file_location("packaging", path)
    assert spec and spec.loader
    module = sys.modules["packaging"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def problem(name: str, folder: str) -> str | None:
    from packaging.specifiers import SpecifierSet

    wheel = next(iter(importlib.metadata.distributions(path=[folder])))
    version = "{}.{}.{}".format(*sys.version_info)
    pythons = wheel.metadata.get("Requires-Python") or ""  # type: ignore[attr-defined, unused-ignore]
    if version not in SpecifierSet(pythons):
        return f"{name} needs Python {pythons}, and {sys.executable} is {version}; choose one with --python"
    return wrong_platform(name, wheel.read_text("WHEEL") or "") or missing(name, wheel.requires or [])


def wrong_platform(name: str, description: str) -> str | None:
    from packaging import tags, utils

    try:
        built = set(utils.parse_wheel_filename(name)[3])
    except ValueError:  # it has been renamed
        lines = [line[4:].strip() for line in description.splitlines() if line.startswith("Tag:")]
        built = {tag for line in lines for tag in tags.parse_tag(line)}
    if any(str(tag) == "py3-none-any" for tag in built) or not built.isdisjoint(tags.sys_tags()):
        return None
    theirs = ", ".join(sorted(map(str, built)))
    return f"{name} is built for {theirs}, but {sys.executable} is {next(iter(tags.sys_tags()))}"


def missing(name: str, requires: list[str]) -> str | None:
    from packaging.requirements import Requirement

    wanted, notes = [], []
    for requirement in map(Requirement, requires):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        requirement.marker = None
        try:
            version = importlib.metadata.version(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            notes.append(f"{requirement} (not installed)")
        else:
            if requirement.specifier.contains(version, prereleases=True):
                continue
            notes.append(f"{requirement} ({version} is installed)")
        wanted.append(str(requirement))
    command = shlex.join([sys.executable, "-m", "pip", "install", *wanted])
    return f"{name} needs {', '.join(notes)}; run `{command}`, or add --install" if wanted else None


if __name__ == "__main__":
    borrow_packaging(sys.argv[1])
    for wheel_name, wheel_folder in zip(sys.argv[2::2], sys.argv[3::2]):
        try:
            found = problem(wheel_name, wheel_folder)
        except ValueError as error:
            found = f"{wheel_name} has invalid metadata: {str(error).splitlines()[0]}"
        if found:
            sys.stdout.buffer.write(b"\0" + os.fsencode(found))
            break
