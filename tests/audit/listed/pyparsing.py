"""pyparsing: a grammar, and the variable that turns on its warnings."""

import pyparsing

from probe import report

CHANGES = [{"env": {"PYPARSINGENABLEALLWARNINGS": "1"}}]

report(words=pyparsing.Word(pyparsing.alphas)[...].parse_string("a bc").as_list())
report(warns=pyparsing.__diag__.warn_on_parse_using_empty_Forward)
