"""mpjrun: the API that a program imports in its ranks."""

import mpj
from mpj import JobError, World, run

from probe import report

report(names=dir(mpj), homes=[each.__module__ for each in (JobError, World, run)])
