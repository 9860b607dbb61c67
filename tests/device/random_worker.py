"""Launches a generated kernel through the driver API, and prints a digest of memory after each launch."""

import ctypes
import hashlib
import json
import math
import os
import random
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

job = json.load(sys.stdin)
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: job["cores"]])
driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(driver, name)(*arguments):
        print(f"{name}: {status}")
        sys.exit()


def made(name, *arguments):
    call(name, byref(result := c_void_p()), *arguments)
    return result


def allocate(size, contents=b""):
    memory = made("cuMemAlloc_v2", c_size_t(size))
    call("cuMemcpyHtoD_v2", memory, contents, c_size_t(len(contents)))
    return memory


def digest(memory, size):
    call("cuMemcpyDtoH_v2", copy := ctypes.create_string_buffer(size), memory, c_size_t(size))
    return hashlib.sha1(copy).hexdigest()[:12]


def launch(kernel, grid, block, stream, *arguments):
    parameters = (c_uint64 * len(arguments))(*map(ctypes.addressof, arguments))
    call("cuLaunchKernel", kernel, *grid, *block, 0, stream, parameters, None)


call("cuInit", 0)
call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
generated, reader = (
    made("cuModuleGetFunction", made("cuModuleLoadData", ptx.encode()), name.encode())
    for name, ptx in job["kernels"].items()
)
first, second = (made("cuStreamCreate", 1) if job["has_two_streams"] else None for _ in range(2))
source = allocate(job["input_bytes"] + 4, random.Random(0).randbytes(job["input_bytes"]))
out = allocate(job["out_bytes"], b"\x40\x41\x42\x3f" * (job["out_bytes"] // 4))
salts = random.Random(1)
for grid, block in job["shapes"]:
    blocks, threads = math.prod(grid), math.prod(block)
    fresh, copied = (allocate(4 * blocks * threads) for _ in range(2))
    call("cuCtxSynchronize")
    launch(generated, grid, block, first, source, out, fresh, c_uint64(salts.getrandbits(32)))
    if job["waits"]:
        call("cuStreamSynchronize", first)
    launch(reader, (blocks, 1, 1), (threads, 1, 1), second, fresh, copied)
    call("cuCtxSynchronize")
    print(digest(out, job["out_bytes"]), digest(copied, 4 * blocks * threads), flush=True)
