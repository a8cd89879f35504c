"""six: the modules that its own finder serves."""

import six
from six.moves import urllib

from probe import report

report(text=six.ensure_str(b"a"), quoted=urllib.parse.quote("a b"))
