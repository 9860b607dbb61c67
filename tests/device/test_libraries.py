"""NVIDIA's maths libraries, through `kbisect exec`. The programs check their own results."""

import pytest
from support import TESTS, compile_program, execute

pytestmark = [pytest.mark.end_to_end, pytest.mark.slow]

PROGRAMS = TESTS / "device" / "programs" / "libraries"
TOOLKIT = TESTS.parent / ".venv" / "libraries" / "nvidia" / "cu13"
CALLS = [
    "cublasSgemmEx",
    "cublasSgemmBatched",
    "cublasSgemmStridedBatched",
    "cublasLtMatmul",
    "cufftExecR2C",
    "cusparseSpMV",
    "cusolverDnSpotrf",
]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    assert TOOLKIT.is_dir(), "run `make test-full`, which fetches them"
    names = ("cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse")
    flags = [f"-L{TOOLKIT}/lib", *(f"-l:{min(TOOLKIT.glob(f'lib/lib{name}.so*')).name}" for name in names)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(TOOLKIT / "bin"), prepend=":")
        patch.setenv("LD_LIBRARY_PATH", str(TOOLKIT / "lib"))
        yield lambda name: compile_program(PROGRAMS / f"{name}.cu", tmp_path_factory.mktemp(name), *flags)


@pytest.fixture(scope="module")
def faults(build):
    return build("faults")


@pytest.mark.parametrize("name", ["basics", "routines", "gemm", "matmul", "fourier", "sparse", "solvers"])
def test_results_are_right_whether_work_runs_at_once_or_late(build, name):
    program = build(name)
    for schedule in ("ascending", "deferred"):
        done = execute(program, options=["--schedule", schedule])
        assert (done.returncode, done.stdout, done.stderr) == (0, "right\n", "")


def hazards(program, *arguments):
    done = execute(program, *arguments, options=["--notes"])
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.parametrize("call", CALLS)
def test_fault_in_the_input_of_a_call_is_found(faults, call):
    assert hazards(faults, call) == (0, "")
    status, text = hazards(faults, call, "no-wait")
    assert status == 1 and "stream in produce" in text and call in text
    status, text = hazards(faults, call, "overrun")
    assert status == 1 and f"memory: {call} at faults.cu" in text
    status, text = hazards(faults, call, "unwritten")
    assert status == 0 and f"{call} at faults.cu" in text and "byte 60 " in text


@pytest.mark.parametrize("case", ["interleaved", "other-triangle"])
def test_bytes_between_the_elements_of_an_operand_are_free_for_other_streams(faults, case):
    assert hazards(faults, case) == (0, "")


@pytest.mark.parametrize(
    ("case", "status", "words"),
    [
        ("early-use", 1, "stream in produce"),
        ("host-scalar", 1, "memory: cublasSscal at faults.cu"),
        ("host-list", 1, "memory: cublasSgemmBatched at faults.cu"),
        ("bad-column", 1, "memory: cusparseSpMV at faults.cu"),
        ("attribute", 125, "CUBLASLT_MATMUL_DESC_TRANSC"),
        ("epilogue", 125, "CUBLASLT_EPILOGUE_DGELU_BGRAD"),
        ("order", 125, "CUBLASLT_ORDER_COL32"),
        ("types", 125, "cublasSgemmEx is not supported with CUDA_R_16F times CUDA_R_32F"),
        ("fft-gpus", 125, "cufftXtSetGPUs"),
        ("xt", 125, "cublasXtSetCpuRatio"),
        ("indefinite", 125, "cusolverSpScsrlsvchol is not supported with a matrix that is not positive"),
        ("legacy", 125, "the call cublasSscal is not supported"),
        ("refactoring", 125, "cusolverRfCreate"),
    ],
)
def test_misuse_is_a_hazard_and_what_is_left_out_is_refused_by_name(faults, case, status, words):
    found, text = hazards(faults, case)
    assert found == status and words in text
