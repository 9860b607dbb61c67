"""Makes one launch through the driver. It runs as a script, many times over, so it imports little."""

import ctypes
import marshal
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

_MAX_DYNAMIC_SHARED, _CLUSTER_WIDTH = 8, 11


def replay(
    ptx: bytes,
    symbol: bytes,
    shape: list[int],
    cooperative: bool,
    cluster: list[int],
    is_accepted: bool,
    arguments: list[Any],
    buffers: list[Any],
) -> None:
    cuda, module, function = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
    cuda.cuModuleLoadData(byref(module), ptx)
    cuda.cuModuleGetFunction(byref(function), module, symbol)
    if is_accepted:
        cuda.cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED, shape[-1])
    for axis, side in enumerate(cluster):
        cuda.cuFuncSetAttribute(function, _CLUSTER_WIDTH + axis, side)
    addresses = [c_uint64() for _ in buffers]
    for address, (data, _, _, variable) in zip(addresses, buffers, strict=True):
        if variable:
            cuda.cuModuleGetGlobal_v2(byref(address), None, module, variable)
        else:
            cuda.cuMemAlloc_v2(byref(address), c_size_t(len(data)))

    def aimed(data: bytes, pointers: list[tuple[int, int, int]]) -> bytes:
        result = bytearray(data)
        for at, buffer, offset in pointers:
            result[at : at + 8] = (addresses[buffer].value + offset).to_bytes(8, "little")
        return bytes(result)

    for address, (data, pointers, spans, _) in zip(addresses, buffers, strict=True):
        data = aimed(data, pointers)
        for start, end in spans:
            cuda.cuMemcpyHtoD_v2(c_uint64(address.value + start), data[start:end], c_size_t(end - start))
    values = (ctypes.c_char_p * len(arguments))(*(aimed(*each) for each in arguments))
    launch = cuda.cuLaunchCooperativeKernel if cooperative else cuda.cuLaunchKernel
    launch(function, *shape, None, values, None)
    cuda.cuCtxSynchronize()


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        replay(**marshal.load(file))
