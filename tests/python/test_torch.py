"""Real PyTorch and Triton on the CPU device."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import answer

PROGRAMS = Path(__file__).with_name("programs")
FAULTS = "triton_faults.py"
ANSWERS = {
    "sound": ("passed", None, None),
    "more_shared_memory_than_the_default": ("passed", None, None),
    "more_threads_than_elements": ("passed", None, None),
    "grid_too_small": ("diagnosed", "uninitialized", "scale"),
    "grid_too_small_for_nans": ("diagnosed", "uninitialized", "scale"),
    "reference_out_of_range": ("diagnosed", "nan", None),
    "wrong_factor": ("diagnosed", "logic", "scale"),
    "overrun": ("latent", "memory", "unmasked"),
    "overrun_into_the_next_row": ("diagnosed", "memory", "copy_rows"),
    "sum_into_empty": ("diagnosed", "uninitialized", "add_into"),
    "device_assert": ("diagnosed", "logic", "positive"),
    "missing_wait": ("diagnosed", "stream", "scale"),
    "gradient": ("diagnosed", "logic", "scale"),
    "one_configuration_overruns": ("latent", "memory", "tuned"),
}
USES_CUDA = "import torch\n\n\ndef test_it():\n    torch.ones(1, device='cuda')\n"


def test_operators_compute_what_they_should_and_show_no_hazard(project):
    command = [sys.executable, "-m", "pytest", "-q", "--kbisect-device=cpu", "operators.py"]
    done = subprocess.run(command, cwd=project.copy(PROGRAMS).root, capture_output=True, text=True)
    assert (done.returncode, "25 passed" in done.stdout) == (0, True), done.stdout + done.stderr


def test_each_fault_gets_its_cause_and_its_kernel(project):
    suite = project.copy(PROGRAMS).run(*(f"{FAULTS}::test_{name}" for name in ANSWERS))
    reports = dict(zip(ANSWERS, suite["tests"], strict=True))
    assert {name: answer(report) for name, report in reports.items()} == ANSWERS

    got, wanted, *limits = list(reports["wrong_factor"]["failure"]["values"].values())[:4]
    assert (got / wanted, limits) == (pytest.approx(1.5), [1e-5, 1e-3])
    assert reports["grid_too_small"]["failure"]["sizes"]["mismatched"] == 36
    assert "byte 256 of the 400 bytes" in reports["grid_too_small"]["kernels"][0]["evidence"][0]

    gradient = reports["gradient"]
    assert gradient["failure"]["values"]["analytical[worst]"] == 3
    callers = [frame["function"] for frame in gradient["kernels"][0]["launch"]["stack"]]
    assert callers == ["doubled", "backward", "test_gradient"]

    tuned = reports["one_configuration_overruns"]
    assert {each["line"] for each in tuned["hazards"]} == {project.line_of(FAULTS, "def tuned") + 2}
    assert tuned["kernels"][0]["instance"] == "tuned<fp32, BLOCK=256, num_warps=4>"
    assert [(len(each["checked"]), each["taken"][:8]) for each in tuned["autotuning"]] == [(2, "BLOCK=64")]

    write = f"aten::add_ (stream 1, from {FAULTS}:{project.line_of(FAULTS, 'x += 1')})"
    assert write in reports["missing_wait"]["hazards"][0]["summary"]


@pytest.mark.slow
def test_kernel_that_torch_compile_copies_keeps_its_place(project):
    report = project.copy(PROGRAMS).run(f"{FAULTS}::test_compiled")
    assert answer(report) == ("latent", "memory", "unmasked")
    assert [(each["file"], each["line"]) for each in report["hazards"]] == [
        (FAULTS, project.line_of(FAULTS, "def unmasked") + 2)
    ]


def test_operator_with_no_cpu_kernel_is_refused_by_name(project):
    test = USES_CUDA + "    torch.nn.LSTMCell(2, 2, device='cuda')(torch.ones(1, 2, device='cuda'))\n"
    done = project.write({"test_it.py": test}).kbisect("run", "--device", "cpu", "test_it.py")
    assert done.returncode == 125
    assert "aten::_thnn_fused_lstm_cell has no CPU kernel (test_it.py:6)" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("version", "cuda", "words"),
    [("2.14.1+cpu", None, "is not built for CUDA"), ("1.99.0", "13.0", "this is 1.99.0")],
)
def test_pytorch_that_cannot_serve_gets_one_line(project, version, cuda, words):
    stand_in = f"""
        from types import SimpleNamespace

        __version__, version, cuda = {version!r}, SimpleNamespace(cuda={cuda!r}), SimpleNamespace()

        def ones(*_, device):
            cuda._lazy_init()
    """
    project.write({"test_it.py": USES_CUDA, "torch.py": stand_in})
    for command in (["run", "--device", "cpu"], ["exec", "--", sys.executable, "-m", "pytest"]):
        done = project.kbisect(*command, "test_it.py")
        assert (done.returncode, words in " ".join(done.stderr.split())) == (125, True), done.stderr


@pytest.mark.slow
def test_interpreter_is_not_taken_for_the_device(project):
    command = ["run", "--device", "cpu", f"{FAULTS}::test_sound"]
    done = project.copy(PROGRAMS).kbisect(*command, env={"TRITON_INTERPRET": "1"})
    assert (done.returncode, "TRITON_INTERPRET is set" in done.stderr) == (125, True)
