"""`pytest --kbisect` and `pytest --kbisect-device=cpu`. pytest loads this always, so it imports little."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Generator
from typing import Any

import pytest

_KBISECT = (sys.executable, "-P", "-m", "kbisect")
_MAX_TESTS = 10
_ON_CPU_DEVICE = "KBISECT_RUN" in os.environ


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kbisect")
    group.addoption("--kbisect", action="store_true", help="have kbisect diagnose the tests that fail")
    group.addoption(
        "--kbisect-device",
        choices=("cpu",),
        help="run CUDA on kbisect's CPU device, and fail tests that have a hazard",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    """The device must be in the process from its start, so pytest starts again."""
    if early_config.known_args_namespace.kbisect_device and not _ON_CPU_DEVICE:
        command = [sys.executable, "-m", "pytest", *early_config.invocation_params.args]
        sys.exit(
            subprocess.run(
                [*_KBISECT, "exec", "--", *command],
                env={**os.environ, "KBISECT_OUTSIDE": json.dumps(dict(os.environ))},
            ).returncode
        )
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report: pytest.TestReport = (yield).get_result()
    if (
        not item.config.option.kbisect_device
        or _is_under_kbisect(item.config)
        or not (hazards := _new_hazards())
    ):
        return
    if report.failed:
        report.sections.append(("kbisect", hazards))
    elif not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", hazards


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if config.option.kbisect_device:
        terminalreporter.write_line(
            "kbisect: CUDA ran on the CPU device, which shows what CUDA allows, not what one GPU does."
        )
    reports = [*terminalreporter.stats.get("failed", ()), *terminalreporter.stats.get("error", ())]
    if not config.option.kbisect or not reports or _is_under_kbisect(config):
        return
    failed = list(dict.fromkeys(str(config.cwd_relative_nodeid(report.nodeid)) for report in reports))
    terminalreporter.section(
        "kbisect" + (f": the first {_MAX_TESTS} failures" if len(failed) > _MAX_TESTS else "")
    )
    terminalreporter.flush()
    device = ["--device", "cpu"] if config.option.kbisect_device else []
    subprocess.run(
        [*_KBISECT, "run", *device, "--python", sys.executable, *failed[:_MAX_TESTS]],
        cwd=config.invocation_params.dir,
        env=json.loads(os.environ.get("KBISECT_OUTSIDE", "null")),
    )


def _is_under_kbisect(config: pytest.Config) -> bool:
    """The options may stand in the project's settings, and so reach kbisect's own runs."""
    return config.pluginmanager.has_plugin("_kbisect.under_pytest")


def _new_hazards() -> str:
    import msgspec

    from kbisect.devices.messages import Hazards, NewHazards, Problem

    # A socket's path is limited to about a hundred bytes, and the folder's is not.
    folder = os.open(os.environ["KBISECT_RUN"], os.O_PATH)
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        line.sendall(msgspec.json.encode(NewHazards(os.getpid())) + b"\n")
        with line.makefile("rb") as replies:
            reply: Hazards | Problem = msgspec.json.decode(replies.readline(), type=Hazards | Problem)
    return (reply.text if isinstance(reply, Hazards) else reply.reason).decode(errors="replace")
