import shutil

import pytest
from support import Project

from kbisect.device.gpu.device import why_no_gpu


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := why_no_gpu()):
        pytest.skip(problem)


@pytest.fixture
def project(tmp_path):
    """An empty git repository."""
    return Project(tmp_path / "project")


@pytest.fixture(scope="session", autouse=True)
def _tools():
    missing = [tool for tool in ("nvcc", "gdb", "git", "make", "cmake", "ninja") if not shutil.which(tool)]
    assert not missing, f"run `make test`, which installs {missing}"
