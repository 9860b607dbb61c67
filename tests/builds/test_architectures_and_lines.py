"""The architecture of the PTX, one that nvcc has dropped, and the lines of host code."""

import os
import re

import pytest
from racy_project import FILES, MACHINE_CODE
from samples import HEADERS

from kbisect.code.binary import architecture_of
from kbisect.code.ptx.fatbin import NEWEST_ARCHITECTURE
from kbisect.code.toolkit import find_toolkit
from kbisect.workspace.builds.detection import custom_build
from kbisect.workspace.builds.side_ptx import compile_device_code


def for_each(*architectures):
    return " ".join(f"-gencode arch=compute_{each},code=sm_{each}" for each in architectures)


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("-arch=sm_90a", "90a"),
        (for_each(90, "90a", 100), "90a"),
        ("--generate-code=arch=compute_89,code=[compute_89,sm_89]", "89"),
        (for_each(120, 100), "100"),
        ("-arch all-major", str(NEWEST_ARCHITECTURE)),
    ],
)
def test_ptx_is_for_the_architecture_that_the_build_asks_for(project, flags, target):
    body = 'asm("wgmma.fence.sync.aligned;");' * (target == "90a")
    project.write({"a.cu": f"__global__ void kernel() {{ {body} }}"})
    [unit] = compile_device_code(custom_build(f"nvcc {flags} -c a.cu", project.root).recipes)[0].units
    assert re.search(r"\.target sm_(\w+)", unit.text)[1] == target


def test_program_for_sm_90a_keeps_its_suffix(project):
    project.write({"a.cu": "__global__ void kernel() {}"}).shell(f"nvcc {for_each('90a')} -c a.cu")
    assert architecture_of(project.root / "a.o") == "90a"


def test_dropped_architecture_gets_a_remedy(project):
    rules = b"# Was sm_60 ever right?\nARCH = sm_60\n"
    rules += b"app_test: lib.cu app_test.cc\n\tnvcc -arch=$(ARCH) $^ -o $@\n"
    done = project.write({**FILES, "Makefile": rules}).kbisect("run", "--device", "cpu", "app_test")
    assert done.returncode == 125
    assert "Unsupported gpu architecture" in done.stderr
    assert "In Makefile:2, change 60 to 75" in done.stderr
    assert "CUDA 12.9" in done.stderr


def test_allocation_in_host_code_has_its_line_and_ccache_keeps_nothing_of_ours(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    files = {
        "lib.cu": "__global__ void fill(int* p) { p[threadIdx.x] = 1; }\n"
        "void run(int* p) { fill<<<1, 9>>>(p); }\n",
        "pool.cc": "#include <cuda_runtime.h>\n"
        "int* get() {\n  int* p;\n  cudaMalloc(&p, 32);\n  return p;\n}\n",
        "app_test.cc": HEADERS + "int* get();\nvoid run(int*);\nint main() { run(get()); }\n",
        "Makefile": (
            "app_test: lib.o pool.o app_test.o\n\tnvcc $^ -o $@\n%.o: %.cu\n\tccache nvcc -c $< -o $@\n"
            f"%.o: %.cc\n\tccache g++ -O2 -I{find_toolkit().include} -c $< -o $@\n"
        ).encode(),
    }
    report = project.write(files).run("app_test")
    assert "allocated at pool.cc:4" in report["hazards"][0]["summary"]
    project.shell("rm *.o && make")
    assert not any(b".debug_info" in (project.root / name).read_bytes() for name in ("lib.o", "pool.o"))
    assert "built without -g" in project.kbisect("exec", "app_test").stderr


def test_exec_says_that_machine_code_is_older_than_its_source(project):
    rules = f"app_test: lib.cu app_test.cc\n\tnvcc {MACHINE_CODE} $^ -o $@\n"
    project.write({**FILES, "Makefile": rules.encode()}).shell("make")
    os.utime(project.root / "lib.cu")
    done = project.kbisect("exec", "app_test")
    assert (done.returncode, len(done.stderr.splitlines())) == (125, 1)
    assert "app_test is older than lib.cu" in done.stderr
