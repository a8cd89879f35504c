"""astropy: its settings file, its logger of warnings, the time, and a table on disk."""

import warnings

import astropy
import astropy.units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from astropy.utils.exceptions import AstropyUserWarning

from probe import rank, report

CHANGES = [
    {"files": {"~/.config/astropy/astropy.cfg": "[logger]\nlog_level = ERROR"}},
    {"files": {"~/.config/astropy/astropy.cfg": "[logger]\nlog_level = DEBUG"}},
    {"files": {"~/.config/astropy/astropy.cfg": None, "~/.astropy/config/astropy.cfg": "max_width = 9"}},
]

warnings.warn("in astropy's own format", AstropyUserWarning, stacklevel=1)
report(level=astropy.log.level, width=astropy.conf.max_width, now=str(Time.now()))
report(galactic=SkyCoord(10 * u.deg, 20 * u.deg).galactic.to_string(), parsec=u.pc.to(u.m))
Table({"a": [1, 2]}).write(f"{rank}.fits")
rows = fits.getdata(f"{rank}.fits", memmap=False)
report(rows=rows["a"].tolist())
