"""pytest: a session in each rank, with settings from a file and from a variable."""

import pytest

from probe import report

CHANGES = [{"files": {"pytest.ini": "[pytest]\nxfail_strict = true"}}, {"env": {"PYTEST_ADDOPTS": "--maxfail=3"}}]


def test_settings(pytestconfig):
    report(strict=pytestconfig.getini("xfail_strict"), most_failures=pytestconfig.option.maxfail)


if __name__ == "__main__":
    options = ["-p", "no:cacheprovider", "-p", "no:terminal", "--disable-plugin-autoload"]
    report(status=pytest.main([*options, __file__]))
