"""lazy-importer: an import that waits for its first use, and the hook that it takes away again."""

import builtins
import sys

from lazy_importer import lazy_importer

from probe import report

__lazy_modules__ = {"colorsys"}
before = builtins.__import__
with lazy_importer():
    import colorsys

report(waits="colorsys" not in sys.modules, restored=builtins.__import__ is before)
report(used=colorsys.rgb_to_hsv(1, 0, 0))
