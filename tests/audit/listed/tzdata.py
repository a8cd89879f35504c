"""tzdata: the zones that zoneinfo finds there when the system has none."""

import datetime
import zoneinfo

import tzdata

from probe import report

zoneinfo.reset_tzpath([])
report(version=tzdata.IANA_VERSION, offset=zoneinfo.ZoneInfo("Asia/Tokyo").utcoffset(datetime.datetime(2020, 6, 1)))
