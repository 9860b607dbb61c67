import shutil
import signal
import subprocess
from functools import cache

import pytest
from support import TESTS, Project

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.devices.gpu.card import find_card
from kbisect.harness.account import agent_environment
from kbisect.harness.native.mi import find_debugger
from kbisect.model import Conditions
from kbisect.support.errors import CannotJudge

# A shell's background job ignores SIGINT, and so would the kbisect that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def why_no_gpu():
    try:
        find_card()
    except CannotJudge as error:
        return str(error)
    return None


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "gpu" and (problem := why_no_gpu()):
        terminalreporter.write_line(f"No GPU ({problem}): this checked nothing.", yellow=True, bold=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that has a project drives the real tools on it."""
    for item in items:
        if "project" in item.fixturenames:
            item.add_marker(pytest.mark.end_to_end)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := why_no_gpu()):
        pytest.skip(problem)


@pytest.fixture
def project(tmp_path):
    """An empty git repository."""
    return Project(tmp_path / "project")


@pytest.fixture(scope="session", autouse=True)
def _tools():
    find_debugger()
    missing = [tool for tool in ("nvcc", "git", "make") if not shutil.which(tool)]
    assert not missing, f"run `make test`, which installs {missing}"


@pytest.fixture(scope="session")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    for source, name in (("reseed.c", "reseed.so"), ("mock_driver.c", "libcuda.so.1")):
        subprocess.run(
            [
                "gcc",
                "-shared",
                "-fPIC",
                f"-Wl,-soname,{name}",
                TESTS / "gpu/native" / source,
                "-o",
                folder / name,
            ],
            check=True,
        )
    return folder


@pytest.fixture
def stand_in(request, mocks):
    """An environment in which the CPU device passes for a card: no hazards, and a new seed for each run."""
    conditions = Conditions(getattr(request, "param", "random"), checking=False)
    with CpuDevice().attend(conditions, find_toolkit()) as session:
        ours = session.environment | agent_environment(session.folder)
        yield {
            **ours,
            "LD_PRELOAD": f"{ours['LD_PRELOAD']} {mocks / 'reseed.so'}",
            "STAND_IN_RUN": ours["KBISECT_RUN"],
        }
