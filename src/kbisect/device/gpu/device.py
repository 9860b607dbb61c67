"""Runs the test as it is. The debugger stops at each launch to record it."""

import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

from kbisect import source, symbols
from kbisect.device import Conditions, Trace
from kbisect.model import Frame, Kernel, Launch, Stack, Triple

_MAX_LAUNCHES = 10_000
_PROBE_SECONDS = 20
_PROBE = """
import ctypes, sys
try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit("NVIDIA's driver is not installed")
count = ctypes.c_int()
if (code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) or not count.value:
    sys.exit("the driver finds no GPU" if code in (0, 100) else f"the driver does not start: error {code}")
"""


def why_no_gpu() -> str | None:
    """Asks the driver from another process, since a broken one can hang."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-c", _PROBE], capture_output=True, text=True, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"the driver did not answer in {_PROBE_SECONDS} s"
    return (done.stderr.strip() or "the driver crashed") if done.returncode else None


class GpuDevice:
    name = "gpu"
    is_deterministic = False

    @contextmanager
    def attend(self, conditions: Conditions) -> Iterator["GpuSession"]:
        yield GpuSession()


class GpuSession:
    environment: Mapping[str, str] = MappingProxyType({})
    overhead = 0.0
    own_faults = range(0)
    launch_entries = (
        "cudaLaunchKernel",
        "cudaLaunchKernel_ptsz",
        "__cudaLaunchKernel",
        "__cudaLaunchKernel_ptsz",
    )

    def __init__(self) -> None:
        self._launches: deque[Launch] = deque(maxlen=_MAX_LAUNCHES)
        self._entry = ""

    def record_launch(self, evaluate: Callable[[str], int], stack: Stack) -> None:
        # CUDA 13's own entry jumps on to the public one.
        previous, self._entry = self._entry, stack[0].function
        if previous == f"__{self._entry}" or not (kernel := _kernel_of(stack)):
            return
        grid, block = _dim3(evaluate("$rsi"), evaluate("$edx")), _dim3(evaluate("$rcx"), evaluate("$r8d"))
        callers = tuple(
            each
            for each in stack
            if not source.is_generated(each) and symbols.plain_name(each.function) != kernel.name
        )
        number = self._launches[-1].number + 1 if self._launches else 1
        self._launches.append(Launch(number, "launch", kernel.name, lambda: callers, kernel, grid, block))

    def trace(self) -> Trace:
        return Trace(tuple(self._launches), is_complete=False)


def _dim3(x_and_y: int, z: int) -> Triple:
    """A dim3 is passed in two registers."""
    return x_and_y & 0xFFFFFFFF, x_and_y >> 32, z


def _kernel_of(stack: Stack) -> Kernel | None:
    """nvcc's stub carries the kernel's mangled name, and its caller the kernel's line."""
    stubs = (re.search(r"__device_stub_(_Z\w+)|__device_stub_(\w+)", frame.function) for frame in stack)
    if not (stub := next(filter(None, stubs), None)):
        return None
    name = symbols.plain_name(symbols.demangle(stub[1] or stub[2]))
    place = next(
        (
            each
            for each in stack
            if symbols.plain_name(each.function) == name and not source.is_generated(each)
        ),
        Frame(name),
    )
    return Kernel(name, stub[1] or stub[2], place.file, place.line)
