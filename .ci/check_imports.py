"""Fails if a package imports from one above it, or `rank/` from anything but the standard library."""

import ast
import sys
from pathlib import Path

LAYERS = ["rank", "core", "net", "warm", "daemon", "launcher", "scheduler", "drmaa", "cli"]
BORROWED = {"wheel_check.py": "packaging"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.lineno, f"{node.module}.{alias.name}") for alias in node.names)


def allowed(layer, path, name):
    top, _, rest = name.partition(".")
    if layer == "rank":
        return top in sys.stdlib_module_names or top == BORROWED.get(path.name)
    below = LAYERS[: LAYERS.index(layer) + 1]
    return top != "mpj" or rest.partition(".")[0] in (["core"] if layer == "core" else below)


faults = [
    f"{path}:{line}: {layer} must not import {name}"
    for layer in LAYERS
    for path in sorted((Path(__file__).parent.parent / "mpj" / layer).rglob("*.py"))
    for line, name in imports(path)
    if not allowed(layer, path, name)
]
sys.exit("\n".join(faults) or None)
