"""pytz: a zone from its own data."""

import datetime

import pytz

from probe import report

report(noon=pytz.timezone("Europe/Paris").localize(datetime.datetime(2020, 6, 1, 12)), zones=len(pytz.all_timezones))
