"""Give uv the index settings that the user has made for pip, which it does not read. Its own settings win."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from mpj.core.errors import UserError
from mpj.launcher.staging import uv_settings

_FOR_CONNECTIONS = {
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
_VARIABLES = _FOR_CONNECTIONS | {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "constraint": "UV_CONSTRAINT",
}
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_INDEX_IN_TOML = re.compile(rb"(?m)^\s*(\[\[(tool\.uv\.)?index\]\]|(extra-)?index(-url)?\s*=)")


def for_connections(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that say how to reach an index, but not which."""
    pips = _of_pip(environ)
    return {ours: " ".join(pips[name].split()) for name, ours in _FOR_CONNECTIONS.items() if pips.get(name)}


def for_uv(environ: Mapping[str, str], cwd: str, settings: str | None) -> tuple[dict[str, str], list[str]]:
    """The variables and the flags to add. Addresses go in variables, since they may hold passwords.

    `settings` is the job's own uv.toml.
    """
    pips = _of_pip(environ)
    has_own = any(map(environ.get, _INDEX_VARIABLES)) or any(map(_INDEX_IN_TOML.search, uv_files(environ, cwd)))
    if has_own or _has_general_index(settings or ""):
        pips = {name: value for name, value in pips.items() if "index" not in name}
    env = {ours: " ".join(pips[name].split()) for name, ours in _VARIABLES.items() if pips.get(name)}
    if "UV_EXTRA_INDEX_URL" in env:
        env["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip chooses
    links = [place for place in pips.get("find-links", "").split() if "://" in place or os.path.exists(place)]
    env = {name: value for name, value in env.items() if not environ.get(name)}
    if links := [*filter(None, environ.get("UV_FIND_LINKS", "").split(",")), *links]:
        env["UV_FIND_LINKS"] = ",".join(links)
    return env, ["--no-index"] * (pips.get("no-index", "").lower() in ("1", "yes", "true", "on"))


def uv_files(environ: Mapping[str, str], cwd: str) -> list[bytes]:
    """The content of each file in which uv may find settings."""
    paths = [folder / name for folder in [Path(cwd), *Path(cwd).parents] for name in ("uv.toml", "pyproject.toml")]
    paths += [Path(_config_home(environ), "uv/uv.toml"), Path("/etc/uv/uv.toml"), Path("/etc/xdg/uv/uv.toml")]
    paths.append(Path(environ.get("UV_CONFIG_FILE", "")))
    return [path.read_bytes() for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]


def _has_general_index(settings: str) -> bool:
    """An explicit index serves only the packages that name it, so the others still come from pip's."""
    document = uv_settings.parse(settings, "uv.toml")
    indexes = [index for index in uv_settings.entries(document, "index") if isinstance(index, dict)]
    is_general = any(index.get("default") or not index.get("explicit") for index in indexes)
    return is_general or "index-url" in document or "extra-index-url" in document


def _of_pip(environ: Mapping[str, str]) -> dict[str, str]:
    named = environ.get("PIP_CONFIG_FILE", "")
    paths = [f"{folder}/pip/pip.conf" for folder in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    paths += ["/etc/pip.conf", f"{environ.get('HOME')}/.pip/pip.conf", f"{_config_home(environ)}/pip/pip.conf"]
    paths += [f"{environ.get('VIRTUAL_ENV', sys.prefix)}/pip.conf", named]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if named == os.devnull else paths, "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise UserError(f"cannot read pip's settings: {' '.join(str(error).split())}") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _config_home(environ: Mapping[str, str]) -> str:
    return environ.get("XDG_CONFIG_HOME") or f"{environ.get('HOME')}/.config"
