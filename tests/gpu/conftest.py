import subprocess
from pathlib import Path

import pytest

from kbisect.device import Conditions
from kbisect.device.cpu.device import CpuDevice
from kbisect.project.toolkit import find_toolkit

NATIVE = Path(__file__).with_name("native")


@pytest.fixture(scope="session")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    for source, name in (("reseed.c", "reseed.so"), ("mock_driver.c", "libcuda.so.1")):
        subprocess.run(
            ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", NATIVE / source, "-o", folder / name],
            check=True,
        )
    return folder


@pytest.fixture
def stand_in(request, mocks):
    """An environment in which the CPU device passes for a card: no hazards, and a new seed for each run."""
    conditions = Conditions(getattr(request, "param", "random"), checking=False)
    with CpuDevice(find_toolkit()).attend(conditions) as session:
        ours = session.environment
        yield {
            **ours,
            "LD_PRELOAD": f"{ours['LD_PRELOAD']} {mocks / 'reseed.so'}",
            "STAND_IN_RUN": ours["KBISECT_RUN"],
        }
