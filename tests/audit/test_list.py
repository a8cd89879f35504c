"""The audited list and the probes agree."""

from catalog import PROBES, STANDARD_LIBRARY, normal, top_level

from mpj.rank.sharing.audited import PACKAGES


def test_each_entry_has_a_probe_and_each_listed_probe_an_entry():
    entries = sorted([STANDARD_LIBRARY, *(normal(package.name) for package in PACKAGES)])
    assert sorted(probe.name for probe in PROBES if probe.listed) == entries


def test_each_listed_probe_imports_its_package():
    modules = {normal(package.name): top_level(package.modules) for package in PACKAGES}
    listed = [probe for probe in PROBES if probe.listed and probe.name != STANDARD_LIBRARY]
    assert [str(probe) for probe in listed if not top_level(probe.imports) & modules.get(probe.name, set())] == []


def test_no_unlisted_probes_package_is_on_the_list():
    listed = {normal(name) for package in PACKAGES for name in package.distributions}
    assert [str(probe) for probe in PROBES if not probe.listed and probe.name in listed] == []
