"""Run as a script, since a broken driver can hang or crash its caller. Prints what the driver says."""

import ctypes
import json
import re
import sys
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

_COMPUTE_MODE, _MAJOR, _MINOR = 20, 75, 76
_KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry smoke(.param .u64 out) {
  .reg .u64 %address;
  ld.param.u64 %address, [out];
  st.u32 [%address], 42;
  ret;
}
"""


def _ask(is_thorough: bool) -> dict[str, object]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}

    def number(function: str, *arguments: int) -> int:
        value = c_int()
        getattr(driver, function)(byref(value), *arguments)
        return value.value

    error = driver.cuInit(0)
    mapped = re.search(r"/.*/libcuda\.so.*", Path("/proc/self/maps").read_text(errors="replace"))
    facts = {
        "library": mapped[0] if mapped else "libcuda.so.1",
        "version": number("cuDriverGetVersion"),
        "error": error,
    }
    if error or not (count := number("cuDeviceGetCount")):
        return facts
    device, name, context = number("cuDeviceGet", 0), ctypes.create_string_buffer(256), c_void_p()
    driver.cuDeviceGetName(name, len(name), device)
    mode, major, minor = (
        number("cuDeviceGetAttribute", attribute, device) for attribute in (_COMPUTE_MODE, _MAJOR, _MINOR)
    )
    error = driver.cuDevicePrimaryCtxRetain(byref(context), device)
    facts |= {
        "count": count,
        "name": name.value.decode(errors="replace"),
        "architecture": 10 * major + minor,
        "mode": mode,
        "error": error,
    }
    if is_thorough:
        facts |= _managed(is_taken=bool(error)) | {
            "smoke_error": "" if error else _smoke_test(driver, context)
        }
    return facts


def _smoke_test(driver: ctypes.CDLL, context: c_void_p) -> str:
    module, function, out, result = c_void_p(), c_void_p(), c_void_p(), c_int()
    calls = {
        "cuCtxSetCurrent": (context,),
        "cuModuleLoadData": (byref(module), _KERNEL),
        "cuModuleGetFunction": (byref(function), module, b"smoke"),
        "cuMemAlloc_v2": (byref(out), c_size_t(4)),
        "cuLaunchKernel": (function, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(out)), None),
        "cuMemcpyDtoH_v2": (byref(result), out, c_size_t(4)),
    }
    for name, arguments in calls.items():
        if error := getattr(driver, name)(*arguments):
            return f"{name} returns error {error}."
    return "" if result.value == 42 else f"The kernel stored {result.value}, not 42."


def _managed(is_taken: bool) -> dict[str, object]:
    """What only NVML knows."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount() if is_taken else 0))
        holders = [
            process.pid for card in cards for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card)
        ]
        return {"release": pynvml.nvmlSystemGetDriverVersion(), "holders": holders}
    return {}


if __name__ == "__main__":
    print(json.dumps(_ask(is_thorough=len(sys.argv) > 1)))
