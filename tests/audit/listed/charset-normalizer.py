"""charset-normalizer: a guess."""

import charset_normalizer

from probe import report

report(guess=charset_normalizer.detect("Grüße aus Köln, schöne Straße".encode()))
