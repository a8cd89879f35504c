"""iniconfig: a parsed section."""

import iniconfig

from probe import report

report(section=dict(iniconfig.IniConfig("own.ini", data="[a]\nb = c")["a"].items()))
