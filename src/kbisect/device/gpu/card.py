"""Whether there is a GPU, and whether it can be used."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from kbisect.device.gpu import ask_driver
from kbisect.errors import CannotJudge, Obstacle
from kbisect.model import Cause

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
class Card:
    name: str
    architecture: int  # 86 for sm_86


class NoGpu(CannotJudge):
    """There is none at all."""


def find_card(toolkit_version: int = 0) -> Card:
    """Raises NoGpu if there is none, and Obstacle if it cannot be used. Versions are CUDA's: 12020."""
    if not (facts := _ask()):
        raise NoGpu("NVIDIA's driver is not installed")
    error, version = facts["error"], facts["version"]
    if error == _STUB_LIBRARY:
        raise NoGpu("libcuda.so.1 is the toolkit's stub, and no driver")
    if error == _NO_DEVICE or not (error or "name" in facts):
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise NoGpu(
            "the driver finds none" + ("" if hidden is None else f"; CUDA_VISIBLE_DEVICES={hidden!r}")
        )
    if error and facts.get("mode") == _EXCLUSIVE:
        raise _unusable(
            "it is in exclusive mode, and another process holds it",
            "Wait for that process, or pick another card with CUDA_VISIBLE_DEVICES.",
        )
    if facts.get("mode") == _PROHIBITED:
        raise _unusable("its compute mode is PROHIBITED", "Its administrator can run: nvidia-smi -c DEFAULT.")
    if error:
        reason, advice = _ERRORS.get(error, ("the driver does not start", "See what nvidia-smi says."))
        raise _unusable(f"{reason} (error {error})", advice)
    if version // 1000 < toolkit_version // 1000:
        raise _unusable(
            f"the driver supports CUDA {_dotted(version)}, and the toolkit is {_dotted(toolkit_version)}",
            _UPDATE,
        )
    return Card(facts["name"], facts["architecture"])


def _ask() -> dict[str, Any]:
    # Not subprocess.run: it waits for the child that it kills, and one stuck in the driver never dies.
    process = subprocess.Popen(
        [sys.executable, "-I", ask_driver.__file__], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    try:
        answer, _ = process.communicate(timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise _unusable(
            f"the driver did not answer in {_PATIENCE} s",
            "Look for Xid errors in dmesg; it may need a reboot.",
        ) from None
    finally:
        process.kill()
    if process.returncode:
        raise _unusable("the driver crashes as it starts", "Reinstall it.")
    return dict(json.loads(answer.splitlines()[-1]))


def _unusable(reason: str, advice: str) -> Obstacle:
    return Obstacle(
        Cause.ENVIRONMENT, f"The GPU cannot be used: {reason}.", f"{advice} --device cpu needs no GPU."
    )


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
