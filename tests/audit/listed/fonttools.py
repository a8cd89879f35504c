"""fonttools: a new font, the subsetter's options, and Unicode's tables."""

from fontTools import subset, ttLib, unicodedata

from probe import report

report(tables=ttLib.TTFont().keys(), hinting=subset.Options().hinting, script=unicodedata.script("a"))
