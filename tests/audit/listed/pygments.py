"""pygments: highlighted code."""

import pygments
from pygments.formatters import TerminalFormatter
from pygments.lexers import PythonLexer

from probe import report

report(shown=pygments.highlight("x = 1", PythonLexer(), TerminalFormatter()))
