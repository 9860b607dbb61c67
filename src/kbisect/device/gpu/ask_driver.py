"""Run as a script, since a broken driver can hang or crash its caller. Prints what the driver says."""

import ctypes
import json

_COMPUTE_MODE, _MAJOR, _MINOR = 20, 75, 76


def _ask() -> dict[str, object]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(value), *arguments)
        return value.value

    error = driver.cuInit(0)
    facts = {"version": number("cuDriverGetVersion"), "error": error}
    if error or not number("cuDeviceGetCount"):
        return facts
    device, name = number("cuDeviceGet", 0), ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    mode, major, minor = (
        number("cuDeviceGetAttribute", attribute, device) for attribute in (_COMPUTE_MODE, _MAJOR, _MINOR)
    )
    return facts | {
        "name": name.value.decode(errors="replace"),
        "architecture": 10 * major + minor,
        "mode": mode,
        "error": driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device),
    }


if __name__ == "__main__":
    print(json.dumps(_ask()))
