"""packaging: versions, and what it finds out about this interpreter."""

from packaging import markers, tags, version

from probe import report

report(newer=version.parse("1.10") > version.parse("1.9"), tag=str(next(iter(tags.sys_tags()))))
report(environment=markers.default_environment())
