"""The rank's side of a marked test: a silent pytest, with the user's command line, that runs only that test."""

import io
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from mpj.pytest_plugin import IN_RANK

# What only the user's own pytest should do: select, distribute, debug and write reports.
_OVERRIDDEN = {
    **dict.fromkeys(["keyword", "markexpr"], ""),
    **dict.fromkeys(["lf", "stepwise", "stepwise_skip", "usepdb", "trace", "looponfail", "distload"], False),
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "log_file", "deselect", "debug"], None),
    "numprocesses": 0,
    "dist": "no",
    "reruns": 0,
    "timeout": 0,
}
# These change the whole process, which ranks that are threads share.
_NOT_FOR_THREADS = ("warnings", "faulthandler", "threadexception", "unraisableexception")


def identity(item: pytest.Item) -> list[str]:
    return [node.name for node in item.listchain() if not isinstance(node, pytest.Directory | pytest.Session)]


def run(args: list[str], path: str, wanted: list[str]) -> None:
    folder = os.path.join(os.path.dirname(os.environ["MPJ_CONF"]), f"pytest-{os.environ['MPJ_RANK']}")
    os.mkdir(folder)
    extra = ["--capture=no", f"--basetemp={folder}/tmp", "-o", f"cache_dir={folder}/cache"]
    if "_mpj.rank.threads" in sys.modules:
        extra += [f"-pno:{name}" for name in _NOT_FOR_THREADS]
    if "pytest_cov" in sys.modules or any(word.startswith("--cov") for word in args):
        extra.append("--no-cov")
    end = args.index("--") if "--" in args else len(args)
    plugin = _Plugin(path, wanted)
    try:
        pytest.main([*args[:end], *extra], [plugin])
    finally:
        sys.stdout = plugin.stdout
    if not plugin.ran:
        _fail("LookupError", f"this rank did not find the test:\n{plugin.terminal.getvalue()}")


def _fail(name: str, explanation: str) -> None:
    """Report the failure before teardown: other ranks may be waiting for this one, and its teardown for them."""
    sys.modules["_mpj.rank.hooks.failure"].report("raised", 1, name, explanation.encode(errors="backslashreplace"))


class _Plugin:
    def __init__(self, path: str, wanted: list[str]) -> None:
        self._path = path
        self._wanted = wanted
        self._assertion_hooks: dict[str, Any] = {}
        self.ran = False
        self.stdout, self.terminal = sys.stdout, io.StringIO()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        config.stash[IN_RANK] = True
        config.args, config.option.pyargs = [self._path], False
        vars(config.option).update(_OVERRIDDEN)
        sys.stdout = self.terminal  # pytest keeps it for its own report
        return (yield)

    def pytest_sessionstart(self) -> None:
        sys.stdout = self.stdout

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        chosen = [item for item in items if identity(item) == self._wanted][:1]
        yield
        items[:] = chosen
        for node in chosen[0].listchain() if chosen else ():  # the user's pytest applies these to the whole job
            node.own_markers = [marker for marker in node.own_markers if marker.name != "xfail"]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        result = yield
        # pytest's hooks for explaining assertions are process-wide, and other thread ranks may still need them.
        vars(sys.modules["_pytest.assertion.util"]).update(self._assertion_hooks)
        return result

    def pytest_runtest_setup(self) -> None:
        settings = vars(sys.modules["_pytest.assertion.util"])
        self._assertion_hooks = {name: settings[name] for name in ("_reprcompare", "_config") if name in settings}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.ran = True
        if report.failed:
            _fail(call.excinfo.typename if call.excinfo else "Failed", report.longreprtext)
        elif report.skipped:
            reason = str(call.excinfo.value) if call.excinfo else ""
            _fail("XFailed" if hasattr(report, "wasxfail") else "Skipped", reason or "on a rank")
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and hasattr(report, "context"):  # a subtest
            _fail("Failed", report.longreprtext)
