"""Read what uv has put in a site-packages folder. `info` is a package's .dist-info folder."""

import email
import json
import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name


def by_name(site: Path) -> dict[str, Path]:
    """The .dist-info folder of each package. One with no RECORD only stands for a package that the node has."""
    infos = sorted(record.parent for record in site.glob("*.dist-info/RECORD"))
    return {canonicalize_name(info.name.partition("-")[0]): info for info in infos}


def is_direct(info: Path) -> bool:
    """Whether a package has come from a path, a repository or a URL, and not from an index or a folder of wheels."""
    return (info / "direct_url.json").exists()


def project_folder(info: Path) -> str | None:
    """The local project from which a package was built, if it was."""
    origin = json.loads((info / "direct_url.json").read_bytes()) if is_direct(info) else {}
    if "dir_info" not in origin:
        return None
    return str(os.path.join(unquote(urlsplit(origin["url"]).path), origin.get("subdirectory", "")))


def requires(info: Path) -> list[str]:
    fields = email.message_from_bytes((info / "METADATA").read_bytes())
    return [str(line) for line in fields.get_all("Requires-Dist", [])]
