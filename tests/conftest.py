import shutil
from functools import cache

import pytest
from support import Project

from kbisect.debugger.mi import find_debugger
from kbisect.device.gpu.card import find_card
from kbisect.errors import CannotJudge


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
