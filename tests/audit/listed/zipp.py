"""zipp: a path in an archive."""

import io
import zipfile

import zipp

from probe import report

archive = zipfile.ZipFile(io.BytesIO(), "w")
archive.writestr("a/b.txt", "text")
report(text=(zipp.Path(archive) / "a" / "b.txt").read_text(encoding="utf-8"))
