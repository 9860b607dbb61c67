"""Real programs, which check their own results, through `kbisect exec`."""

import subprocess

import pytest
from support import TESTS, compile_program, execute

from kbisect.code.toolkit import find_toolkit

pytestmark = pytest.mark.end_to_end

PROGRAMS = TESTS / "device" / "programs"
NAMES = ["thrust_and_cub", "groups", "matrices", "language", "runtime_api"]


def assert_right(done):
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.endswith("right\n")


@pytest.mark.parametrize("name", NAMES)
def test_program_is_right_and_has_no_hazard_in_every_schedule(name, tmp_path):
    program = compile_program(PROGRAMS / f"{name}.cu", tmp_path)
    for schedule in ("ascending", "descending", "random", "lockstep", "deferred"):
        assert_right(execute(program, options=["--schedule", schedule]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_program_is_right_on_a_gpu(name, tmp_path):
    assert_right(
        subprocess.run(
            compile_program(PROGRAMS / f"{name}.cu", tmp_path, "-arch=native"), capture_output=True, text=True
        )
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["-cudart", "shared"],
        ["--default-stream", "per-thread"],
        ["-Xcompiler", "-no-pie"],
        ["-arch=sm_75"],
        ["-arch=sm_90"],
    ],
    ids=" ".join,
)
def test_ways_to_build(flags, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(find_toolkit().include.with_name("lib")))
    assert_right(
        execute(compile_program(PROGRAMS / "runtime_api.cu", tmp_path, *flags), options=["--check", "none"])
    )


def test_errors_are_sticky_only_after_a_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("WITH_FAULTS", "1")
    done = execute(compile_program(PROGRAMS / "runtime_api.cu", tmp_path))
    assert (done.returncode, done.stdout) == (1, "right\n")
    assert "launch in add" in done.stderr
    assert "memory in stray" in done.stderr


def test_device_printf(tmp_path):
    assert (
        execute(
            compile_program(PROGRAMS / "language.cu", tmp_path, "-O3"), options=["--check", "none"]
        ).stdout
        == "12 text 3.50 1099511627776 x\nright\n"
    )


def test_separately_compiled_device_code(project):
    project.write(
        {
            "a.cu": "__device__ int base = 40;\n__device__ int more(int x) { return base + x; }\n",
            "b.cu": """
            #include <cstdio>
            extern __device__ int base;
            __device__ int more(int);
            __global__ void show() { base++; printf("%d\\n", more(1)); }
            int main() { show<<<1, 1>>>(); return cudaDeviceSynchronize(); }
        """,
        }
    ).shell("nvcc -rdc=true -arch=sm_80 a.cu b.cu -o linked")
    assert execute(project.root / "linked").stdout == "42\n"


def test_second_run_compiles_nothing_and_an_edit_only_its_new_instructions(project, tmp_path, monkeypatch):
    def kernels():
        execute(compile_program(project.root / "two.cu", tmp_path))
        libraries = (path for path in (tmp_path / "cache" / "kernels").iterdir() if not path.is_symlink())
        return {path: path.stat().st_mtime_ns for path in libraries}

    monkeypatch.setenv("KBISECT_CACHE", str(tmp_path / "cache"))
    text = (
        "__device__ int x;\n"
        "__global__ void a() { x = 1; }\n"
        "__global__ void b() { x += 2; }\n"
        "int main() { a<<<1, 1>>>(); b<<<1, 1>>>(); }\n"
    )
    project.write({"two.cu": text})
    first = kernels()
    assert len(first) == 2
    assert kernels() == first
    project.write({"two.cu": text.replace("x = 1;", "\nx = 5;")})
    assert kernels() == first
    project.write({"two.cu": text.replace("x = 1;", "x = __popc(x);")})
    assert len(kernels().items() - first.items()) == 1


def test_huge_allocation_costs_only_what_is_touched(tmp_path):
    (source := tmp_path / "huge.cu").write_text("""
        #include <cstdio>
        __global__ void poke(char* p) { p[size_t(threadIdx.x) << 28] = 1; }
        int main() {
          char* p;
          if (cudaMalloc(&p, 20ull << 30)) return 2;
          poke<<<1, 64>>>(p);
          if (cudaDeviceSynchronize()) return 3;
          char line[200];
          for (FILE* status = fopen("/proc/self/status", "r"); fgets(line, 200, status);) fputs(line, stdout);
        }""")
    done = execute(compile_program(source, tmp_path))
    assert done.returncode == 0
    assert int(done.stdout.partition("VmHWM:")[2].split()[0]) < 200_000


def test_more_static_shared_memory_than_cuda_has_is_refused(project, tmp_path):
    project.write(
        {
            "large.cu": """
            __global__ void large(int* out) { __shared__ int box[20000]; box[*out] = 1; *out = box[7]; }
            int main() { int* out; cudaMallocManaged(&out, 4); *out = 7; large<<<1, 1>>>(out); }
            """
        }
    )
    done = execute(compile_program(project.root / "large.cu", tmp_path))
    assert (done.returncode, "48 KB" in done.stderr) == (125, True)
