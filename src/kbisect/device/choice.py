"""Picks the device for `--device`."""

from collections.abc import Callable

from kbisect.device import Device
from kbisect.device.cpu.device import CpuDevice
from kbisect.device.cpu.server import PtxSource
from kbisect.device.gpu.device import GpuDevice, why_no_gpu
from kbisect.errors import CannotJudge
from kbisect.project.toolkit import Toolkit


def choose_device(wanted: str, toolkit: Toolkit, source: PtxSource, say: Callable[[str], object]) -> Device:
    if wanted == "cpu":
        return CpuDevice(toolkit, source)
    if not (problem := why_no_gpu()):
        return GpuDevice()
    if wanted == "gpu":
        raise CannotJudge(f"there is no usable GPU: {problem}. --device cpu needs none.")
    say(f"No usable GPU ({problem}): running on the CPU device.")
    return CpuDevice(toolkit, source)
