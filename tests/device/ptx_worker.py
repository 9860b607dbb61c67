"""Runs PTX on arrays through the driver API, on whichever device answers."""

import ctypes
import pickle
import sys

driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    status = getattr(driver, name)(*arguments)
    assert status == 0, f"{name}: {status}"


def run(ptx, rows):
    """One thread for each row, which it rewrites."""
    module, kernel, memory = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
    size, host = ctypes.c_size_t(rows.nbytes), ctypes.c_void_p(rows.ctypes.data)
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"probe")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemcpyHtoD_v2", memory, host, size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, len(rows), 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", host, memory, size)
    return rows


context = ctypes.c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
while sys.stdin.buffer.peek():
    pickle.dump(run(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
