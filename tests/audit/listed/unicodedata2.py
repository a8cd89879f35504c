"""unicodedata2: its tables."""

import unicodedata2

from probe import report

report(version=unicodedata2.unidata_version, name=unicodedata2.name("é"))
