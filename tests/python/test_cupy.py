"""Real CuPy on the CPU device, and on a stand-in for a card."""

import json
import subprocess
import sys

import pytest
from python_samples import FILES, KERNEL, MENDED, TEST
from repositories import branch, commit, head
from support import Project, answer

FIXED = ("fixed", "race", "flip")

ADAM = """\
import cupy as cp


def adam(weights, gradient, m, v, step):
    m[...] = 0.9 * m + 0.1 * gradient
    v[...] = 0.999 * v + 0.001 * gradient * gradient
    m_hat = m / (1 - 0.9**step)
    v_hat = v / (1 - 0.999**step)
    weights -= 0.01 * m_hat / (cp.sqrt(v_hat) + cp.float16(1e-8))


def test_training():
    weights = cp.ones(8, cp.float16)
    for step in range(1, 7):
        if step % 3 == 1:
            m, v = cp.zeros_like(weights), cp.zeros_like(weights)
        adam(weights, weights * (cp.arange(8) >= step // 4), m, v, step)
    loss = float((weights * weights).sum())
    assert loss < 8
"""
HISTOGRAM = """\
import cupy as cp

count = cp.ElementwiseKernel("int32 x", "raw int32 bins", "bins[x % 4] += 1", "count")
bins = count(cp.arange(1000, dtype=cp.int32), cp.zeros(4, cp.int32)).get()
if bins[0] != 250:
    print("FAILED: the first bin holds", bins[0])
"""


def test_nan_is_traced_to_its_python_line_and_step(project):
    report = project.write({"test_adam.py": ADAM}).run("test_adam.py")
    assert answer(report)[:2] == ("diagnosed", "nan")
    kernel, line = report["kernels"][0], project.line_of("test_adam.py", "weights -=")
    assert kernel["name"].startswith("cupy_true_divide")
    assert (kernel["file"], kernel["launch"]["stack"][0]["line"]) == (None, line)
    assert f"at step 4 of the 6 that run test_adam.py:{line}" in kernel["evidence"][0]
    assert (report["failure"]["values"]["loss"], report["trials"]) == ("nan", [])


def test_elementwise_operation_in_a_script_that_only_prints_its_failure(project):
    report = project.write({"histogram.py": HISTOGRAM}).run("histogram.py")
    assert answer(report) == ("fixed", "race", "count")
    assert (report["failure"]["line"], report["failure"]["expression"]) == (6, "bins[0] != 250")
    assert "atomicAdd(&bins[x % 4], 1)" in project.added_lines(report)[0]


@pytest.mark.slow
def test_header_of_a_file_that_is_read_in_is_patched_and_never_stale(project):
    top, text, rest = KERNEL.replace('r"""', '"""').split('"""')
    head, _, body = text.partition("{")
    rest = rest.replace(
        'RawKernel(SOURCE, "flip")', 'RawModule(code=SOURCE, options=("-I.",)).get_function("flip")'
    )
    files = {
        "flips.py": top + 'open("flip.cu").read()' + rest,
        "flip.cu": f'#include "turn.cuh"\n{head}{{ turn(data); }}\n',
        "turn.cuh": "__device__ void turn(int* data) {" + body,
    }
    report = project.write({**FILES, **files}).run("test_flips.py::test_flip")
    assert answer(report) == FIXED
    assert (report["kernels"][0]["file"], report["hazards"][0]["file"]) == ("flip.cu", "turn.cuh")
    assert project.added_lines(report) == ["__syncthreads();"]
    twin = Project(project.root.with_name("another checkout")).write({**FILES, **files})
    assert twin.run("test_flips.py::test_flip")["hazards"][0]["file"] == "turn.cuh"


@pytest.mark.slow
def test_overrun_is_not_hidden_by_the_memory_pool(project):
    report = project.write(
        {**FILES, "flips.py": MENDED.replace("= data[threadIdx.x]", "= data[threadIdx.x + 1]")}
    ).run()
    assert answer(report["tests"][0]) == ("diagnosed", "memory", "flip")


@pytest.mark.slow
def test_native_crash_has_its_python_line(project):
    report = project.write({"test_it.py": "import ctypes\n\ndef test_it():\n    ctypes.string_at(8)\n"}).run(
        "test_it.py"
    )
    failure = report["failure"]
    assert (report["cause"], failure["kind"], failure["line"]) == ("host", "signal", 4)
    assert "SIGSEGV" in failure["message"]


@pytest.mark.slow
@pytest.mark.parametrize("stand_in", ["ascending"], indirect=True)
def test_gpu_alone_records_python_lines_and_finds_the_fix(project, stand_in):
    report = project.write(FILES).run("--no-screen", "test_flips.py", device="gpu", env=stand_in)
    assert (answer(report), report["fix"]["confirmed_on"]) == (FIXED, ["gpu"])
    kernel = report["kernels"][0]
    assert (kernel["file"], kernel["line"]) == ("flips.py", 4)
    assert [frame["function"] for frame in kernel["launch"]["stack"]] == ["flipped", "test_flip"]


def test_skipped_tests_check_nothing(project):
    project.write({"test_it.py": "import pytest\n\ndef test_it():\n    pytest.skip('no card')\n"})
    report = project.run("test_it.py")
    assert report["cause"] == "unchecked"
    assert "no card" in report["summary"]


def test_another_environment_is_used_and_its_lacks_are_named(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    project.write(FILES)
    for name, words in (("test_flips.py", "has no pytest"), ("flips.py", "No module named 'cupy'")):
        done = project.kbisect("run", "--device", "cpu", "--python", tmp_path / "bare", name)
        assert (done.returncode, words in done.stderr) == (125, True), done.stderr


def test_unknown_node_id_is_no_failure(project):
    done = project.write(FILES).kbisect("run", "--device", "cpu", "test_flips.py::test_flop")
    assert (done.returncode, "not found" in done.stderr) == (125, True), done.stderr


@pytest.mark.slow
def test_validate(project):
    project.write(FILES)
    branch(project, "good", {"flips.py": "# Flips.\n" + MENDED})
    branch(project, "lax", {"test_flips.py": TEST.replace("got, np.arange(64)[::-1]", "got[63], 0")})
    results = [
        json.loads(project.kbisect("validate", "--json", "--device", "cpu", name, "test_flips.py").stdout)[
            "result"
        ]
        for name in ("good", "lax")
    ]
    assert results == ["fixes", "only-changes-the-test"]


@pytest.mark.slow
def test_bisect(project):
    good = head(project.write({**FILES, "flips.py": MENDED}))
    versions = [
        MENDED + "# One.\n",
        "import nothing_of_the_kind\n",
        MENDED + "# Two.\n",
        KERNEL,
        KERNEL + "# Three.\n",
    ]
    commits = [commit(project, {"flips.py": text}) for text in versions]
    done = project.kbisect("bisect", "--device", "cpu", "test_flips.py", "--good", good, "--bad", "HEAD")
    assert json.loads((project.root / ".kbisect/0001/report.json").read_text())["commit"] == commits[3]
    assert "-    __syncthreads();" in done.stdout
    assert project.changes() == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("cp.testing.assert_allclose(x, 2 * host)", "logic"),
        ("assert x.get()[0] == 2 * host[0]", "logic"),
        ("assert cp.allclose(x, 2 * cp.asarray(host))", "logic"),
        ("x.get(); assert host.sum() < 0", "host"),
    ],
)
def test_wrong_answer_from_unseeded_data(project, check, cause):
    script = (
        "import cupy as cp, numpy as np\nhost = np.random.rand(8)\n"
        f"x = cp.ElementwiseKernel('T x', 'T y', 'y = 3 * x', 'twice')(cp.asarray(host))\n{check}\n"
    )
    assert answer(project.write({"twice.py": script}).run("twice.py")) == (
        "diagnosed",
        cause,
        "twice" if cause == "logic" else None,
    )
