"""Small Python projects. Each kernel reverses 64 numbers, and lacks a barrier."""

KERNEL = '''\
import cupy as cp

SOURCE = r"""
extern "C" __global__ void flip(int* data) {
    __shared__ int box[64];
    box[threadIdx.x] = data[threadIdx.x];
    data[threadIdx.x] = box[63 - threadIdx.x];
}
"""


def flipped(data):
    cp.RawKernel(SOURCE, "flip")((1,), (64,), (data,))
    return data.get()
'''
MENDED = KERNEL.replace("    data[threadIdx.x] = box", "    __syncthreads();\n    data[threadIdx.x] = box")
TEST = """\
import cupy as cp
import numpy as np
from flips import flipped


def test_nothing():
    pass


def test_flip():
    got = flipped(cp.asarray(np.arange(64, dtype=np.int32)))
    np.testing.assert_array_equal(got, np.arange(64)[::-1])
"""
FILES = {"flips.py": KERNEL, "test_flips.py": TEST, ".gitignore": "__pycache__\n.pytest_cache\n"}
