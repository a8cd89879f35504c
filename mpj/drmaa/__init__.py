"""A drop-in replacement for the `drmaa` package, 0.7.9, that submits to mpjrun's scheduler.

Modules with a leading underscore are private. It may import the scheduler and all below, but not `api` or `cli`.
"""

from mpj.drmaa import const, errors
from mpj.drmaa.const import *  # noqa: F403
from mpj.drmaa.errors import *  # noqa: F403
from mpj.drmaa.session import JobInfo, JobTemplate, Session

__version__ = "0.7.9"
VERSION = (0, 7, 9)
__all__ = ["JobInfo", "JobTemplate", "Session"]
__all__ += [name for module in (const, errors) for name in vars(module) if name[0] != "_" and name != "locale"]
