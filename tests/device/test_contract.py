"""CUDA's contract, no more and no less: faulty and sound programs side by side."""

import re

import pytest
from support import TESTS, compile_program, execute

KERNELS, SCENES = (TESTS / "device" / "programs" / f"{name}.cu" for name in ("memory_model", "host_contract"))

pytestmark = pytest.mark.end_to_end


def names_in(source):
    return re.findall(r"^(?:KERNEL|SCENE)\((\w+)\)", source.read_text(), re.M)


def build(source, folder, *flags):
    (folder / "runs.h").write_text("".join(f"RUN({name})\n" for name in names_in(source)))
    return compile_program(source, folder, f"-I{folder}", *flags)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return build(KERNELS, tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return build(SCENES, tmp_path_factory.mktemp("scenes"))


def causes(program, name, schedule):
    done = execute(program, name, options=["--schedule", schedule])
    assert done.stdout.endswith("right\n"), done.stdout + done.stderr
    return set(re.findall(r"^kbisect: (\w+)[ :]", done.stderr, re.M))


@pytest.mark.parametrize("name", names_in(KERNELS))
def test_kernel_has_exactly_the_hazard_in_its_name(kernels, name):
    for schedule in ("ascending", "random"):
        assert causes(kernels, name, schedule) == {name.partition("_")[0]} - {"sound"}, schedule


@pytest.mark.parametrize("name", names_in(SCENES))
def test_host_code_has_exactly_the_hazard_in_its_name(scenes, name):
    want = {name.removeprefix("deferred_").partition("_")[0]} - {"sound"}
    if not name.startswith("deferred_"):
        assert causes(scenes, name, "ascending") == want
    if name.startswith("deferred_") or not want:
        assert causes(scenes, name, "deferred") == want


def test_wrong_mask_is_the_shuffles_and_not_that_of_the_vote_after_it(kernels):
    line = KERNELS.read_text().partition("the wrong mask")[0].count("\n") + 1
    said = execute(kernels, "barrier_shuffle_meets_vote").stderr
    assert re.findall(r"waits at memory_model.cu:(\d+)", said) == [str(line)]


@pytest.mark.parametrize("schedule", ["ascending", "deferred"])
def test_free_that_overtakes_a_use_is_a_missing_wait_under_any_schedule(scenes, schedule):
    said = execute(scenes, "stream_free_during_use", options=["--schedule", schedule]).stderr
    assert re.search(r"stream in set: set .* writes and cudaFreeAsync .* frees", " ".join(said.split()))
    assert "after they were freed" not in said


def test_launch_is_refused_if_its_threads_need_more_registers_than_there_are(tmp_path):
    (source := tmp_path / "hungry.cu").write_text("""
        #include <cstdio>
        #include <cstdlib>
        __global__ void hungry(volatile float* data) {
          float held[96];
          for (int i = 0; i < 96; i++) held[i] = data[i];
          for (int i = 0; i < 96; i++) data[96 * (threadIdx.x + 1) + i] = held[95 - i];
        }
        int main(int, char** arguments) {
          float* data;
          cudaMallocManaged(&data, 1025 * 96 * 4);
          cudaFuncAttributes about;
          cudaFuncGetAttributes(&about, hungry);
          hungry<<<1, about.maxThreadsPerBlock + atoi(arguments[1])>>>(data);
          printf("%d %s", about.maxThreadsPerBlock, cudaGetErrorName(cudaGetLastError()));
        }""")
    program = compile_program(source, tmp_path, "-arch=sm_80")
    assert execute(program, "0").stdout == "512 cudaSuccess"
    done = execute(program, "1")
    assert (done.stdout, done.returncode) == ("512 cudaErrorLaunchOutOfResources", 1)
    assert "registers each, the limit is 512" in " ".join(done.stderr.split())
