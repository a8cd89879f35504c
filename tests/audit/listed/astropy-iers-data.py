"""astropy-iers-data: where its tables are."""

import os

import astropy_iers_data

from probe import report

report(path=astropy_iers_data.IERS_B_FILE, size=os.path.getsize(astropy_iers_data.IERS_LEAP_SECOND_FILE))
