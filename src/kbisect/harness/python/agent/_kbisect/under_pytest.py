"""A pytest plugin that catches the first failure, and counts the tests that ran."""

from collections.abc import Generator
from typing import Any

import pytest

from _kbisect import run
from _kbisect.failures import end_at_exception
from _kbisect.operands import Compared

_compared: list[Compared] = []
_passed: list[str] = []
_skipped: list[str] = []


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    vars(config.option).update(numprocesses=0, dist="no")  # xdist's workers would shuffle the launches


def pytest_assertrepr_compare(left: object, right: object) -> None:
    _compared[:] = [(left, right)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and call.excinfo:
        end_at_exception(
            call.excinfo.value, item.nodeid.partition("::")[2], _compared[0] if _compared else None
        )
    _compared.clear()


def pytest_exception_interact(call: pytest.CallInfo[None]) -> None:
    """Only a file that cannot be collected gets this far."""
    if call.excinfo:
        error = call.excinfo.value
        end_at_exception(error.__cause__ or error)


def pytest_runtest_logreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.skipped:
        _skipped.append(
            report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        )
    elif report.when == "call":
        _passed.append(report.nodeid)


pytest_collectreport = pytest_runtest_logreport


def pytest_sessionfinish() -> None:
    why = f"every test was skipped ({_skipped[0]})" if _skipped else "no test ran"
    run.write("unchecked", {"why_unchecked": None if _passed else why})
