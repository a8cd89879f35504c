"""Lists of users in the settings, and the pools that a user may submit to."""

import grp
import os
import pwd
from collections.abc import Collection

from mpj.core.errors import UserError
from mpj.scheduler.allocation import Need
from mpj.scheduler.settings import Settings


def check_pool(need: Need, settings: Settings, only_listed: bool) -> None:
    """With `only_listed`, nobody can make up a pool, which would be a new share of the cluster, or take another's."""
    name, user = settings.pool_for(need.pool, need.user), need.user
    group_name, _, pool = name.partition(".")
    group = settings.group(group_name)
    for label, members in ((f"group {group_name}", group.members), (f"pool {name}", settings.pool(name).members)):
        if members is not None and not is_listed(user, members):
            raise UserError(f"{user} is not a member of the {label}; choose another with --pool, or ask to be added")
    is_own = pool == user and (group_name == "default" or group_name in settings.groups)
    if only_listed and not (is_own or pool in group.pools or name in settings.redirects.values()):
        raise UserError(f"the pool {name} is not configured; leave out --pool, or choose one from `mpjctl pools`")


def is_listed(user: str, names: Collection[str]) -> bool:
    """A name that starts with @ stands for a Unix group's members."""
    groups = {_gid(name[1:]) for name in names if name.startswith("@")}
    return (user in names and not user.startswith("@")) or bool(groups and not groups.isdisjoint(groups_of(user)))


def groups_of(user: str) -> list[int]:
    """Empty for a user with no account."""
    try:
        return os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    except (KeyError, ValueError):
        return []


def _gid(group: str) -> int | None:
    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        return None
