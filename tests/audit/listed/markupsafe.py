"""markupsafe: escaped text."""

import markupsafe

from probe import report

report(escaped=markupsafe.escape("<a>"))
