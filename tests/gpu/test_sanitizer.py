import subprocess
from pathlib import Path

import mock_sanitizer
import pytest
from support import compile_program

from kbisect.code.symbols import kernel_of
from kbisect.devices.gpu.sanitizer import Sanitizer, read_log
from kbisect.model import Launch, Observation, Test, Trace
from kbisect.report.hazards import summary_of

LOGS = Path(__file__).with_name("sanitizer")
LAUNCH = Launch(1, "launch", "reduce", tuple, kernel_of("reduce"))


def read(text):
    return read_log(text, dict.fromkeys(("reduce", "ns::reduce", "tail"), LAUNCH).get)


def places(hazard):
    return [(each.action, each.frames[0].file, each.frames[0].line) for each in hazard.accesses]


def test_warnings_are_races_too():
    inspection = read((LOGS / "racecheck.log").read_text())
    assert inspection.why_unchecked is None
    assert [(each.reach, places(each)) for each in inspection.hazards] == [
        ("block", [("write", "/my project/sum.cu", 40), ("read", "/my project/sum.cu", 46)]),
        ("warp", [("read", "/my project/sum.cuh", 7), ("write", "/my project/sum.cuh", 7)]),
        ("warp", [("read", "/my project/sum.cuh", 7), ("write", "/my project/sum.cuh", 8)]),
    ]


def test_older_format_with_and_without_lines():
    [race] = read((LOGS / "racecheck-older.log").read_text()).hazards
    assert places(race) == [("write", "/src/sum.cu", 20), ("read", None, None)]


def test_each_fault_is_told_once():
    hazards = read((LOGS / "faults.log").read_text()).hazards
    assert [(each.cause, each.frame.line) for each in hazards] == [
        ("memory", 12),
        ("barrier", 15),
        ("uninitialized", 9),
    ]
    assert summary_of(hazards[0]).endswith(
        "by thread (32,0,0) in block (1,0,0), Access to 0x7f0000000400 is out of bounds"
    )


@pytest.mark.parametrize(
    "text",
    [
        (LOGS / "no-gpu.log").read_text(),
        "========= COMPUTE-SANITIZER\n",
        "========= Internal Sanitizer Error: The Sanitizer encountered an error while launching reduce and "
        "didn't track the launch. Errors might go undetected.\n========= ERROR SUMMARY: 0 errors\n",
    ],
)
def test_silence_is_not_a_clean_result(text):
    assert read(text).why_unchecked


KERNELS = """\
#define SWAP(before, between) \\
  __shared__ int box[64]; before; box[threadIdx.x] = 1; between; out[threadIdx.x] = box[63 - threadIdx.x];
__global__ void sound(int* out) { SWAP(, __syncthreads()) }
__global__ void commented(int* out) { SWAP(, /* __syncthreads() */) }
__global__ void too_early(int* out) { SWAP(__syncthreads(), ) }
__global__ void too_narrow(int* out) { SWAP(, __syncwarp()) }
__global__ void overrun(int* out) { out[threadIdx.x + 1] = 1; }
int main() {
  int* out;
  cudaMalloc(&out, 64 * sizeof(int));
  for (auto kernel : {sound, commented, too_early, too_narrow, overrun}) kernel<<<1, 64>>>(out);
  cudaDeviceSynchronize();
}
"""


def test_mock_reports_what_the_program_does_and_not_what_its_source_says(tmp_path):
    (source := tmp_path / "kernels.cu").write_text(KERNELS)
    test, program = Test(compile_program(source, tmp_path)), mock_sanitizer.install(tmp_path)
    names = ("sound", "commented", "too_early", "too_narrow", "overrun")
    launches = {name: Launch(1, "launch", name, tuple, kernel_of(name)) for name in names}

    def run(test):
        return Observation(test, None, subprocess.run(test.command).returncode, False, Trace())

    def found(tool):
        inspection = Sanitizer(program, tool).inspect(test, launches, run, tmp_path)
        assert inspection.why_unchecked is None
        return {(each.cause, each.kernel_name, each.frame.line) for each in inspection.hazards}

    assert found("racecheck") == {
        ("race", "commented", 4),
        ("race", "too_early", 5),
        ("race", "too_narrow", 6),
    }
    assert found("memcheck") == {("memory", "overrun", 7)}
