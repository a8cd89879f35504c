"""Write the pylock.toml files that uv is given. It installs a lock whole, and with nothing else."""

from collections.abc import Collection

from packaging.utils import canonicalize_name

from mpj.launcher.staging import uv_settings


def of_project(name: str, folder: str) -> str:
    """A lock that has one local project, without its dependencies."""
    package = {"name": name, "directory": {"path": folder}}
    return uv_settings.to_toml({"lock-version": "1.0", "created-by": "mpjrun", "packages": [package]})


def without(text: str, present: Collection[str], unwanted: Collection[str]) -> tuple[str, list[str]]:
    """The rest of the lock; and for each package that is `present`, a requirement of the version that was locked."""
    lock = uv_settings.parse(text, "pylock.toml")
    rest, required = [], []
    for package in uv_settings.entries(lock, "packages"):
        name = canonicalize_name(str(package.get("name"))) if isinstance(package, dict) else ""
        if name not in present and name not in unwanted:
            rest.append(package)
        elif name in present and "version" in package:
            marker = f" ; {package['marker']}" if "marker" in package else ""
            required.append(f"{name}=={package['version']}{marker}")
    return uv_settings.to_toml(lock | {"packages": rest}), required
