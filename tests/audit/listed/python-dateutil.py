"""python-dateutil: the local time zone."""

from dateutil import parser, rrule, tz

from probe import report

CHANGES = [{"env": {"TZ": "EST5EDT"}}]

noon = parser.parse("2020-06-01 12:00 UTC")
report(local=noon.astimezone(tz.tzlocal()).isoformat(), default=noon.astimezone(tz.gettz()).isoformat())
report(days=[day.day for day in rrule.rrule(rrule.WEEKLY, noon, count=3)])
