"""fsspec: its cache of file systems, its settings, and a file that is left open."""

import fsspec

from probe import rank, report

CHANGES = [
    {"files": {"~/.config/fsspec/own.json": '{"file": {"auto_mkdir": true}}'}},
    {"env": {"FSSPEC_FTP_TIMEOUT": "5"}},
]

local = fsspec.filesystem("file")
report(settings=fsspec.config.conf, makes_folders=local.auto_mkdir, cached=fsspec.filesystem("file") is local)
file = local.open(f"{rank}.bin", "wb")
file.write(b"left open")
