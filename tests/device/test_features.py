"""Graphs, textures, several devices and sm_90: programs that check their own results, and their faults."""

import re
import subprocess
from functools import cache
from pathlib import Path

import nvidia
import pytest
from support import TESTS, compile_program, execute

pytestmark = pytest.mark.end_to_end

PROGRAMS = TESTS / "device" / "programs"
HOPPER = ["-gencode=arch=compute_90a,code=compute_90a"]
FLAGS = {
    "textures": [],
    "graphs": [],
    "memories": [],
    "children": ["-rdc=true", "-arch=sm_80"],
    "clusters": HOPPER,
    "tensor_copies": HOPPER,
    "warpgroups": HOPPER,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    return cache(lambda name: compile_program(PROGRAMS / f"{name}.cu", folder, *FLAGS.get(name, HOPPER)))


def hazards_in(done):
    return re.findall(r"^kbisect: (.*)", done.stderr, re.M)


@pytest.mark.parametrize("name", FLAGS)
def test_program_is_right_and_has_no_hazard_in_every_schedule(built, name):
    schedules = ("ascending", "descending", "random", "lockstep", "deferred")
    for options in [*(["--schedule", each] for each in schedules), ["--check", "none"]]:
        done = execute(built(name), options=options)
        assert (done.returncode, done.stderr) == (0, ""), (options, done.stdout)
        assert done.stdout == "two devices\n" * (name == "memories") + "right\n"


@pytest.mark.gpu
@pytest.mark.parametrize("name", FLAGS)
def test_program_is_right_on_a_gpu(name, tmp_path):
    flags = ["-arch=sm_90a"] if FLAGS[name] is HOPPER else ["-arch=native", *FLAGS[name][:1]]
    done = subprocess.run(
        compile_program(PROGRAMS / f"{name}.cu", tmp_path, *flags), capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip("the GPU is no sm_90")
    assert done.stdout.endswith("right\n"), done.stdout


ASYNCHRONOUS = {
    "copy_read_before_wait": r"race .* the asynchronous copy .* writes and thread .* reads .*no wait",
    "copy_over_what_is_still_read": r"race .* the asynchronous copy .* shared `box`",
    "copy_without_arrival": r"race .* the asynchronous copy .* shared `box`",
    "stale_phase": r"race .* the bulk copy that thread 0 .* shared `box`",
    "write_after_arrival": r"race .* shared `word`, with nothing to order them",
    "wrong_byte_count": r"hang .* 1 of 1 arrivals come, and 64 of the bytes that it expects do not",
    "store_without_proxy_fence": r"race .* writes and the bulk copy .* reads .* no fence.proxy.async between",
    "source_reused_before_wait": r"race .* the bulk copy .* reads and thread \d+ .* writes .* no wait",
    "target_read_after_wait_for_source": r"race .* the bulk copy .* writes and thread 0 .* reads .* no wait",
    "lanes_store_to_one_place": r"race .* the bulk copy .* writes and the bulk copy .* writes",
    "result_used_before_wait": r"race .* uses the result of the matrix product .* before its wgmma",
    "factor_written_before_wait": r"race .* the matrix product .* reads and thread .* writes .* `factors`",
    "factor_left_unwritten": r"uninitialized .* the matrix product .* reads byte 20\d\d of shared `factors`",
    "neighbour_not_started": r"race .* shared `box` in block \d, which may not have started",
    "relaxed_arrival_orders_nothing": r"race .* of block 0 .* shared `box`, with nothing to order them",
    "neighbour_gone": r"race .* shared `box` in block \d, which may have ended",
    "cluster_barrier_against_block_barrier": r"hang .* waits for ever at the barrier .* 192 of 256 threads",
}


@pytest.mark.parametrize("schedule", ["ascending", "descending", "random"])
def test_asynchronous_kernels_are_sound_without_their_faults(built, schedule):
    done = execute(built("async_hazards"), "sound", options=["--schedule", schedule])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("kernel", ASYNCHRONOUS)
def test_asynchronous_fault_is_named_and_nothing_else(built, kernel):
    found = hazards_in(execute(built("async_hazards"), kernel))
    assert any(re.match(ASYNCHRONOUS[kernel], each) for each in found), found
    assert {each.split()[0] for each in found} == {ASYNCHRONOUS[kernel].split()[0]}
    # A wait for the wrong phase can also miss the right one, and hang.
    again = hazards_in(execute(built("async_hazards"), kernel, options=["--schedule", "descending"]))
    assert again and all(f" in {kernel}: " in each for each in again)


def test_copy_lands_late_or_early_by_the_schedule(built):
    def first_result(schedule):
        return execute(
            built("async_hazards"), "copy_read_before_wait", options=["--schedule", schedule]
        ).stdout

    assert (first_result("ascending"), first_result("descending")) == ("0\n", "33\n")


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        (
            "async_hazards",
            "odd_grid",
            r"launch .* a side of the grid is 3, which is no multiple of the cluster's 2",
        ),
        (
            "textures",
            "outside",
            r"memory in paint: .* byte 16 of row 1 of layer 0, outside a surface of 16 bytes by 2",
        ),
        (
            "textures",
            "unwritten",
            r"uninitialized in evaluate: .* reads byte 20 of the 64 bytes allocated at",
        ),
        (
            "graphs",
            "explicit",
            r"stream in add: add \(in a graph, from graphs.cu:\d+\) reads and cudaGraphAddMemsetNode",
        ),
        ("memories", "race", r"race in shift: .* of the 400 bytes allocated at memories.cu"),
        ("memories", "overrun", r"memory in advance: .* at offset 4194304, outside the 4194304 bytes"),
        ("memories", "no-peer", r"memory in advance: .* on another device, and peer access is not enabled"),
        ("memories", "unwaited", r"stream in advance: .* neither stream waits for the other"),
        ("children", "faulty", r"race in racing_child: "),
        ("children", "faulty", r"launch in racing_child: .* a block has 2048 threads"),
    ],
)
def test_fault_is_named(built, name, fault, words):
    found = hazards_in(execute(built(name), fault))
    assert any(re.match(words, each) for each in found), found


def test_missing_edge_names_the_lines_of_the_capture_and_shows_when_deferred(built):
    lines = (PROGRAMS / "graphs.cu").read_text().splitlines()
    writer, reader = (
        next(n for n, line in enumerate(lines, 1) if text in line)
        for text in ("1, words, more", "3, words + 1")
    )
    done = execute(built("graphs"), "captured")
    (found,) = hazards_in(done)
    assert f"graphs.cu:{writer}) writes and add (in a graph, from graphs.cu:{reader}) reads" in found
    assert found.endswith("no edge of their graph orders them")
    assert (done.stdout, execute(built("graphs"), "captured", options=["--schedule", "deferred"]).stdout) == (
        "1001\n",
        "1000\n",
    )


PRESENTED = """
    #include <cstdio>
    __global__ void nothing() {}
    int main() {
      cudaDeviceProp it;
      int count;
      cudaGetDeviceProperties(&it, 0), cudaGetDeviceCount(&count);
      printf("%d.%d %zu %d", it.major, it.minor, it.sharedMemPerBlockOptin >> 10, count);
    }
"""


@pytest.mark.parametrize(
    ("architectures", "variables", "answer"),
    [
        (["75"], {}, "7.5 163 2"),
        (["89"], {"CUDA_VISIBLE_DEVICES": "3"}, "8.9 99 1"),
        (["80", "90a", "120"], {}, "9.0 227 2"),
        (["80"], {"KBISECT_GPU_ARCH": "sm_90"}, "9.0 227 2"),
    ],
)
def test_device_is_what_the_program_was_built_for(project, monkeypatch, architectures, variables, answer):
    flags = " ".join(f"-gencode arch=compute_{each},code=sm_{each}" for each in architectures)
    project.write({"ask.cu": PRESENTED}).shell(f"nvcc {flags} ask.cu -o ask")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert execute(project.root / "ask").stdout == answer


def test_architecture_that_the_device_cannot_be_is_refused(monkeypatch):
    monkeypatch.setenv("KBISECT_GPU_ARCH", "hopper")
    done = execute("/bin/true")
    assert (done.returncode, done.stderr.count("sm_50 to sm_90")) == (125, 1)


def test_one_query_is_no_wait_but_polling_is(project):
    project.write(
        {
            "ask.cu": """
            #include <cstdio>
            __global__ void set(int* word) { *word = 7; }
            int main(int count, char**) {
              int* word;
              float time;
              cudaEvent_t start, end;
              cudaMallocManaged(&word, 4), cudaEventCreate(&start), cudaEventCreate(&end);
              cudaEventRecord(start), set<<<1, 1>>>(word), cudaEventRecord(end);
              printf("%d %d ", cudaStreamQuery(0), cudaEventElapsedTime(&time, start, end));
              while (count > 1 && cudaEventQuery(end) == cudaErrorNotReady) {}
              printf("%d", *word);
            }
        """
        }
    )
    program = compile_program(project.root / "ask.cu", project.root)
    assert "without waiting for that stream" in execute(program).stderr
    for schedule in ("ascending", "deferred"):
        done = execute(program, "polls", options=["--schedule", schedule])
        assert (done.stdout, done.stderr) == ("600 600 7", "")


def test_random_schedule_favours_no_lane(project):
    project.write(
        {
            "first.cu": """
            #include <cstdio>
            __device__ int firsts[400];
            __global__ void hurry() { atomicCAS(firsts + blockIdx.x, 0, threadIdx.x + 1); }
            int main() {
              int all[400], second_wins = 0;
              hurry<<<400, 2>>>();
              cudaMemcpyFromSymbol(all, firsts, sizeof all);
              for (int each : all) second_wins += each == 2;
              printf("%d", second_wins);
            }
        """
        }
    )
    program = compile_program(project.root / "first.cu", project.root)
    assert 160 < int(execute(program, options=["--schedule", "random"]).stdout) < 240


MODULE = 'extern "C" __global__ void flip(int* x) { x[threadIdx.x] = x[threadIdx.x ^ 1] + 1; }\n'
LOADER = """
    #include <cstdio>
    #include "%s"
    int main() {
      CUmodule module;
      CUfunction kernel;
      int* words = managed<int>(2);
      void* arguments[] = {&words};
      %s
      CHECK(!DRIVER(cuModuleGetFunction)(&kernel, module, "flip"));
      CHECK(!DRIVER(cuLaunchKernel)(kernel, 1, 1, 1, 2, 1, 1, 0, 0, arguments, 0));
      finish();
    }
"""


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
def test_module_of_machine_code_runs_from_its_source_in_the_build(project, monkeypatch, kind):
    rules = (
        "load: load.cu flip.bin\n\tnvcc $< -o $@\n"
        f"flip.bin: flip.cu\n\tnvcc -{kind} -gencode arch=compute_80,code=sm_80 $< -o $@\n"
    )
    loader = LOADER % (PROGRAMS / "driver.h", 'CHECK(!DRIVER(cuModuleLoad)(&module, "flip.bin"));')
    project.write({"flip.cu": MODULE, "load.cu": loader, "Makefile": rules.encode()}).shell("make")
    monkeypatch.chdir(project.root)
    assert "race in flip: thread 0 at flip.cu:1 " in execute("./load").stderr
    (project.root / "Makefile").unlink()
    assert "loads a module that is machine code" in execute("./load").stderr


def test_machine_code_from_nvrtc_runs_as_its_ptx(project, monkeypatch):
    (library,) = Path(nvidia.__path__[0]).glob("*/lib/libnvrtc.so.13")
    compiling = """
        nvrtcProgram program;
        static char cubin[1 << 16];
        const char* option = "-arch=sm_80";
        CHECK(!nvrtcCreateProgram(&program, R"(%s)", "flip.cu", 0, 0, 0));
        CHECK(!nvrtcCompileProgram(program, 1, &option) && !nvrtcGetCUBIN(program, cubin));
        CHECK(!DRIVER(cuModuleLoadData)(&module, cubin));
    """
    loader = f'#include "{library.parents[1]}/include/nvrtc.h"\n' + LOADER % (
        PROGRAMS / "driver.h",
        compiling % MODULE,
    )
    project.write({"load.cu": loader})
    project.shell(f"nvcc load.cu -o load -Xlinker {library}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    assert "race in flip: thread 0 at flip.cu:1 " in execute(project.root / "load").stderr


HELPERS = """
    __global__ void put(int* word) { ++*word; }
    #define WAIT(phase) asm volatile( \\
        "{ .reg .pred p; again: mbarrier.try_wait.parity.b64 p, [%0], 0; @!p bra again; }" :: "l"(phase))

    __device__ __forceinline__ void wait(long* phase) { WAIT(phase); }
    __global__ void stall() {
        __shared__ long phases[2];
        asm volatile("mbarrier.init.b64 [%0], 1;" :: "l"(phases + threadIdx.x));
        __syncthreads();
        if (threadIdx.x) wait(phases);
        __syncwarp(1 << threadIdx.x);
        if (!threadIdx.x) WAIT(phases + 1);
    }
    __attribute__((noinline)) void start(int* word) {
        cudaStream_t stream;
        cudaStreamCreate(&stream), put<<<1, 1, 0, stream>>>(word);
    }
    int main() {
        int* word;
        cudaMalloc(&word, 4), cudaMemset(word, 0, 4);
        start(word);
        start(word);
        stall<<<1, 2>>>();
        cudaDeviceSynchronize();
    }
"""


def test_line_in_a_helper_comes_with_its_caller(tmp_path):
    (source := tmp_path / "helpers.cu").write_text(HELPERS)
    streams, *hangs = hazards_in(execute(compile_program(source, tmp_path, *HOPPER)))
    assert re.findall(r"through helpers.cu:(\d+)", streams) == ["22", "23"]
    places = {re.search("for ever at (.*) for an mbarrier", each)[1] for each in hangs}
    assert places == {"helpers.cu:6 (called from helpers.cu:11)", "helpers.cu:13"}
