"""The node's driver, GPU and compilers."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbisect.code.toolkit import Toolkit, Version, dotted
from kbisect.devices.gpu.card import Driver, HiddenGpu, NoGpu, StubDriver, card_from
from kbisect.model import Cause, Remark
from kbisect.support import tools
from kbisect.support.errors import Obstacle

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_DISPLAY = {"vendor": "0x10de", "class": "0x03"}
_CUPY_SECONDS = 60
_NO_CARD = (
    "This machine has no GPU. Programs then report error 35, an insufficient driver, but no "
    "upgrade will help."
)


def driver_problems(driver: Driver, runtime: Version | None) -> Iterator[Remark]:
    try:
        card_from(driver, runtime)
    except NoGpu as why:
        yield _no_gpu(driver, why)
    except Obstacle as obstacle:
        holders = f"It is held by process {', '.join(map(str, driver.holders))}." if driver.holders else ""
        yield replace(obstacle.remark, evidence=holders or f"The driver is {driver.library}.")
    else:
        if driver.smoke_error:
            yield Remark(
                Cause.ENVIRONMENT,
                "The driver starts, but cannot run a one-line kernel.",
                "Look for Xid errors in dmesg, and check that libnvidia-ptxjitcompiler is installed "
                "with the driver.",
                driver.smoke_error,
            )


def _no_gpu(driver: Driver, why: NoGpu) -> Remark:
    evidence = f"{str(why)[0].upper()}{str(why)[1:]}."
    if isinstance(why, StubDriver):
        summary = "The loader picks the toolkit's stub of libcuda, which is only for linking."
        remedy = f"Take {Path(driver.library).parent} out of LD_LIBRARY_PATH."
        evidence = f"It loaded {driver.library}."
    elif isinstance(why, HiddenGpu):
        summary, remedy = "No GPU is visible.", "Unset CUDA_VISIBLE_DEVICES, or name a card that exists."
    elif _has_card():
        summary = "There is an NVIDIA card, but no driver serves it."
        remedy = "Install or load NVIDIA's driver. In a container, start it with --gpus all."
    else:
        summary, remedy = _NO_CARD, _where_to_find_one()
    return Remark(Cause.ENVIRONMENT, summary, remedy, evidence)


def _where_to_find_one() -> str:
    if "SLURM_JOB_ID" in os.environ:
        return "Ask for one in the job: --gres=gpu:1."
    if shutil.which("sbatch"):
        return "This looks like a login node. Run on a compute node: srun --gres=gpu:1 kbisect doctor."
    return "Run on a machine that has one, or use --device cpu."


def _has_card() -> bool:
    return any(
        all((device / name).read_text().startswith(start) for name, start in _NVIDIA_DISPLAY.items())
        for device in _PCI_DEVICES.glob("*")
    )


def rejected_compiler(toolkit: Toolkit) -> Iterator[Remark]:
    errors = tools.attempt([toolkit.nvcc, "-E", "-x", "cu", os.devnull, "-o", os.devnull]).stderr
    if found := re.search(r"unsupported \w+ version!([^!]*)", errors):
        newest = re.search(r"later than (\d+)", found[1])
        compiler = f"g++-{newest[1]}" if newest else "COMPILER"
        yield Remark(
            Cause.ENVIRONMENT,
            f"The nvcc of CUDA {dotted(toolkit.release)} rejects the default host compiler.",
            f"Install {compiler} and pass -ccbin {compiler}; in CMake, "
            f"-DCMAKE_CUDA_HOST_COMPILER={compiler}.",
            found[0],
            is_fatal=False,
        )


def other_toolkit(toolkit: Toolkit, built_with: Version | None) -> Iterator[Remark]:
    if built_with and built_with[0] != toolkit.release[0]:
        yield Remark(
            Cause.ENVIRONMENT,
            f"It was built with CUDA {dotted(built_with)}, but the nvcc here is of "
            f"{dotted(toolkit.release)}. A partial rebuild would mix the two.",
            "Put the bin folder of the one that you mean first on PATH, and rebuild from clean.",
            f"nvcc is {toolkit.nvcc}.",
            is_fatal=False,
        )


def cupy_problems() -> Iterator[Remark]:
    problem = f"It did not finish in {_CUPY_SECONDS} s."
    with suppress(tools.NeverEnds):
        command = [sys.executable, "-P", "-c", "import cupy; assert int((cupy.arange(4) * 2).sum()) == 12"]
        if not (done := tools.attempt(command, seconds=_CUPY_SECONDS)).returncode:
            return
        problem = done.stderr.strip().rpartition("\n")[2]
    yield Remark(
        Cause.ENVIRONMENT,
        "CuPy cannot run a kernel.",
        "Install the CuPy wheel for the driver's major version, with the NVRTC wheel: pip install "
        "'cupy-cuda13x[ctk]'.",
        problem,
    )
