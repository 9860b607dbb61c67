"""The repro of a PyTorch test is one Python file."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from repros import repro
from support import Project
from triton_samples import HEAD, SAMPLES

TANGLED = {
    "ops/__init__.py": "",
    "ops/parts.py": HEAD
    + '''
SCALE = tl.constexpr(2)


@triton.jit
def scaled(value):
    """By Ada."""
    return value * SCALE


@triton.jit
def innocent(value):
    return value
''',
    "ops/flip.py": """
import triton
from triton import language as L
from triton.language.extra.libdevice import floor

from ops import parts

SCALE = L.constexpr(3)
PASSWORD = "hunter2hunter2"


@triton.jit
def scaled(value):
    return parts.scaled(value) * SCALE  # by Ada


@triton.autotune([triton.Config({"BLOCK": 128}, num_warps=2)], [])
@triton.jit
def flip(x, both, bias, sizes, is_on, gain,
         ACT: L.constexpr, KIND: L.constexpr, MODE: L.constexpr, BLOCK: L.constexpr):
    at = L.arange(0, BLOCK)
    row = L.program_id(0) * sizes[0] + at * sizes[1]
    value = ACT(L.load(x + row, mask=at < sizes[0]).to(L.float32))
    if MODE == "{whole}" and bias is None:
        value = floor(value * gain)
    L.store(both[0] + row, value.to(KIND), mask=(at < sizes[0]) & is_on)
    L.store(both[1] + row, L.load(both[0] + row + sizes[0] - 1 - 2 * at, mask=at < sizes[0]),
            mask=at < sizes[0])
""",
    "test_flip.py": """
import torch
import triton.language as tl

from ops.flip import flip, scaled


def test_flip():
    x = torch.arange(1003, 1304, device="cuda").half()[1:].view(3, 100)
    scratch, out = torch.zeros(2, 3, 100, device="cuda", dtype=torch.bfloat16)
    flip[(3,)](x, (scratch, out), None, (100, 1), True, 0.5, scaled, tl.bfloat16, "{whole}")
    torch.testing.assert_close(out, (x * 3).bfloat16().flip(1), rtol=0.01, atol=0)
""",
}
EXTENSION = {
    "turn.cu": """
#include <ATen/core/TensorAccessor.h>
#include <c10/util/Half.h>
using Row = at::PackedTensorAccessor32<float, 1>;
__global__ void innocent(float* x) { x[0] = 0; }
__global__ void turn_kernel(Row x) {
  __shared__ at::Half line[64];
  line[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = line[63 - threadIdx.x];
}
extern "C" void turn(float* x) {
  int size = 64, stride = 1;
  turn_kernel<<<1, 64>>>(Row(x, &size, &stride));
}
""",
    "test_turn.py": """
import ctypes

import torch


def test_turn():
    x = torch.arange(64.0, device="cuda")
    want = x.flip(0)
    ctypes.CDLL("./libturn.so").turn(ctypes.c_void_p(x.data_ptr()))
    torch.testing.assert_close(x, want)
""",
}
SHORT = {
    "test_fill.py": HEAD
    + """
@triton.jit
def double(x, out, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


def test_double():
    x = torch.rand(150, device="cuda")
    double[(150 // 64,)](x, out := torch.empty_like(x), 150)
    torch.testing.assert_close(out, 2 * x)
"""
}


def alone(project):
    """A project of the script and its fix, once the original is gone."""
    entry, folder = repro(project, "--budget", "5")
    assert entry["why_no_program"] is None
    assert set(entry["files"]) <= {"repro.py", "repro-fix.diff", "fix.diff", "report.md", "report.html"}
    moved = Project(project.root.with_name("elsewhere")).copy(folder)
    shutil.rmtree(project.root)
    return moved, (moved.root / "repro.py").read_text()


def assert_fails_until_fixed(moved):
    script = ["exec", sys.executable, "repro.py"]
    done = moved.kbisect(*script)
    assert (done.returncode, "race" in done.stdout + done.stderr) == (1, True)
    moved.shell("patch -p1 < repro-fix.diff")
    assert moved.kbisect(*script).returncode == 0


def test_triton_kernel_with_helpers_constants_and_every_kind_of_argument(project):
    project.write(TANGLED).run("test_flip.py")
    moved, text = alone(project)
    assert [word for word in ("innocent", "Ada", "hunter2", "ops", "autotune") if word in text] == []
    assert ("flip[(1, 1, 1)](" in text, "BLOCK=128" in text, "num_warps=2" in text) == (True, True, True)
    assert_fails_until_fixed(moved)


@pytest.mark.slow
def test_race_between_programs(project):
    project.write(SAMPLES["histogram"].files).run("test_work.py")
    assert_fails_until_fixed(alone(project)[0])


def test_output_that_is_left_unwritten(project):
    report = project.write(SHORT).run("test_fill.py")
    assert report["cause"] == "uninitialized"
    [hazard] = report["hazards"]
    assert (hazard["cause"], hazard["kernel"], hazard["blamed"]) == ("uninitialized", "double", True)
    moved, _ = alone(project)
    assert "out is not finite" in moved.kbisect("exec", sys.executable, "repro.py").stderr


@pytest.mark.slow
def test_extension_kernel_that_takes_pytorchs_types(project):
    include = Path(find_spec("torch").origin).with_name("include")
    build = f"nvcc -std=c++20 -arch=sm_80 -I{include} -shared -Xcompiler -fPIC turn.cu -o libturn.so"
    project.write({**EXTENSION, "Makefile": f"libturn.so: turn.cu\n\t{build}\n".encode()}).shell("make")
    report = project.run("--build", "make", "test_turn.py")
    assert [each["kernel"] for each in report["launches"]] == ["turn_kernel"]
    moved, text = alone(project)
    assert [word for word in ("innocent", str(include)) if word in text] == []
    assert_fails_until_fixed(moved)


@pytest.mark.slow
def test_patch_that_needs_more_shared_memory(project):
    kernel = """
        import torch, triton, triton.language as tl

        @triton.jit
        def append(length, rows):
            old = tl.load(length)
            tl.store(length, old + 1)
            tl.store(rows + old * 128 + tl.arange(0, 128), 1)

        def test_append():
            length, rows = torch.zeros(1, device="cuda").int(), torch.zeros(2, 128, device="cuda")
            append[(1,)](length, rows)
            assert rows.sum(1).tolist() == [128, 0]
        """
    project.write({"test_append.py": kernel}).run("test_append.py")
    assert "`repro.py` fails" in project.kbisect("repro").stdout
    assert "tl.atomic_add" in (project.root / ".kbisect/0001/repro/repro-fix.diff").read_text()
