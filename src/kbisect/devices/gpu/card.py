"""Whether there is a GPU, and whether it can be used."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kbisect.code.toolkit import Version, dotted, release_of
from kbisect.devices.gpu import ask_driver
from kbisect.model import Card, Cause
from kbisect.support.errors import CannotJudge, Obstacle

_PATIENCE = 15  # seconds; without persistence mode a sound driver can take several
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_PROHIBITED, _EXCLUSIVE = 2, 3
_UPDATE = "Update the driver, or build with an older toolkit."
_ERRORS = {
    2: ("its memory is full", "nvidia-smi lists the processes that hold it."),
    35: ("the driver is too old", _UPDATE),
    46: ("it is busy or unavailable", "nvidia-smi lists the processes that hold it."),
    214: ("it has an uncorrectable ECC error", "Its administrator has to reset it."),
    802: ("the system is not ready", "On machines with NVSwitch, start nvidia-fabricmanager."),
    803: ("the driver's library and its kernel module differ in version", "Reboot after a driver update."),
    804: ("this card does not support the cuda-compat library", "Take cuda-compat off the library path."),
}


@dataclass(frozen=True)
class Driver:
    """Its answers, for the first visible card."""

    library: str = ""
    version: int = 0  # as CUDA numbers it: 12020
    error: int = 0
    count: int = 0
    name: str = ""
    architecture: int = 0
    mode: int = 0
    release: str = ""
    holders: Sequence[int] = ()
    smoke_error: str = ""
    silence: tuple[str, str] | None = None  # why there is no answer, and what to do

    @property
    def cuda_version(self) -> Version | None:
        return release_of(self.version) if self.version else None


class NoGpu(CannotJudge):
    """There is none at all."""


class StubDriver(NoGpu):
    """The loader picks a library that is only for linking."""


class HiddenGpu(NoGpu):
    """The driver finds none, and CUDA_VISIBLE_DEVICES may be why."""


def find_card(toolkit: Version | None = None) -> Card:
    return card_from(ask(), toolkit)


def card_from(driver: Driver, toolkit: Version | None) -> Card:
    """Raises NoGpu if there is none, and Obstacle if it cannot be used."""
    if driver.silence:
        raise _unusable(*driver.silence)
    if not driver.library:
        raise NoGpu("NVIDIA's driver is not installed")
    error, supported = driver.error, release_of(driver.version)
    if error == _STUB_LIBRARY:
        raise StubDriver("libcuda.so.1 is the toolkit's stub, and no driver")
    if error == _NO_DEVICE or not (error or driver.name):
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            raise HiddenGpu(f"the driver finds none; CUDA_VISIBLE_DEVICES={visible!r}")
        raise NoGpu("the driver finds none")
    if error and driver.mode == _EXCLUSIVE:
        raise _unusable(
            "it is in exclusive mode, and another process holds it",
            "Wait for that process, or pick another card with CUDA_VISIBLE_DEVICES.",
        )
    if driver.mode == _PROHIBITED:
        raise _unusable("its compute mode is PROHIBITED", "Its administrator can run: nvidia-smi -c DEFAULT.")
    if error:
        reason, advice = _ERRORS.get(error, ("the driver does not start", "See what nvidia-smi says."))
        raise _unusable(f"{reason} (error {error})", advice)
    if toolkit and supported[0] < toolkit[0]:
        raise _unusable(
            f"the driver supports CUDA {dotted(supported)}, and the toolkit is {dotted(toolkit)}",
            _UPDATE,
        )
    return Card(driver.name, driver.architecture, driver.cuda_version)


def ask(with_smoke_test: bool = False) -> Driver:
    # Not subprocess.run: it waits for the child that it kills, and one stuck in the driver never dies.
    command = [sys.executable, "-P", ask_driver.__file__, *["thorough"] * with_smoke_test]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        answer, _ = process.communicate(timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        advice = "Look for Xid errors in dmesg; it may need a reboot."
        return Driver("libcuda.so.1", silence=(f"the driver did not answer in {_PATIENCE} s", advice))
    finally:
        process.kill()
    if process.returncode:
        return Driver("libcuda.so.1", silence=("the driver crashes as it starts", "Reinstall it."))
    return Driver(**json.loads(answer.splitlines()[-1]))


def _unusable(reason: str, advice: str) -> Obstacle:
    return Obstacle(
        Cause.ENVIRONMENT, f"The GPU cannot be used: {reason}.", f"{advice} --device cpu needs no GPU."
    )
