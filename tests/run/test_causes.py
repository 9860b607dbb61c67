"""Causes that the cases do not show."""

import pytest
from samples import ASSERTS, HEADERS, RACY, SOUND, WRONG, host_test, one_file
from support import answer

COPY = "__global__ void copy(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x]; }\n"
NOISY = "__global__ void noisy(int* scratch) { *scratch = threadIdx.x; }\n"


def run(project, text):
    return project.with_make({"app_test.cu": text}).run("app_test")


def test_latent_race_is_reported_and_patched(project):
    kernel = """
__global__ void blur(const int* in, int* out) {
  __shared__ int box[64];
  box[threadIdx.x] = in[threadIdx.x];
  out[64 + threadIdx.x] = box[63 - threadIdx.x];
  out[threadIdx.x] = in[threadIdx.x];
}"""
    report = run(project, one_file(kernel, "blur<<<1, 64>>>(in, out);", "assert(host[5] == 5);"))
    assert answer(report) == ("latent", "race", "blur")
    assert report["failure"] is None
    assert project.added_lines(report) == ["__syncthreads();"]


def test_latent_lost_update_is_made_atomic(project):
    kernel = """
__global__ void count(const int* in, int* out) {
  out[threadIdx.x] = in[threadIdx.x];
  out[64 + threadIdx.x % 2] += 1;
}"""
    launch = "cudaMemset(out, 0, 66 * sizeof(int)); count<<<1, 64>>>(in, out);"
    report = run(project, one_file(kernel, launch, "assert(host[5] == 5);"))
    assert answer(report) == ("latent", "race", "count")
    assert project.added_lines(report) == ["atomicAdd(&out[64 + threadIdx.x % 2], 1);"]


def test_silent_failure_is_undiagnosed(project):
    report = project.with_make(
        {"lib.cu": WRONG, "app_test.cc": host_test("  return first_of_reversed() != 63;")}
    ).run("app_test")
    assert answer(report) == ("undiagnosed", "unknown", None)


def test_race_that_the_failure_does_not_depend_on_is_listed_apart(project):
    report = run(
        project,
        one_file(
            COPY + NOISY, "copy<<<1, 64>>>(in + 1, out); noisy<<<1, 64>>>(in);", "assert(host[5] == 5);"
        ),
    )
    assert answer(report) == ("diagnosed", "logic", "copy")
    assert {(each["kernel"], each["blamed"]) for each in report["hazards"]} == {("noisy", False)}
    assert report["trials"] == []


def test_guilty_kernel_thousands_of_launches_back(project):
    kernel = """
__global__ void flip(const int* in, int* out) {
  __shared__ int box[64];
  box[threadIdx.x] = in[threadIdx.x];
  out[threadIdx.x] = box[63 - threadIdx.x];
}
"""
    launches = (
        "flip<<<1, 64>>>(in, out);\n"
        "  for (int i = 0; i < 1500; i++) copy<<<1, 64>>>(out, in), copy<<<1, 64>>>(in, out);\n"
        "  noisy<<<1, 64>>>(in);"
    )
    report = run(project, one_file(kernel + COPY + NOISY, launches, "assert(host[0] == 63);"))
    assert answer(report) == ("fixed", "race", "flip")
    assert [each["name"] for each in report["kernels"]] == ["flip"]
    assert report["launch_count"] == 3002


def test_wrong_check_on_host_data_blames_no_kernel(project):
    text = host_test("  int size = 3;\n  assert(first_of_reversed() >= 0 || true);\n  assert(size == 4);")
    assert answer(project.with_make({"lib.cu": SOUND, "app_test.cc": text}).run("app_test")) == (
        "diagnosed",
        "host",
        None,
    )


@pytest.mark.parametrize(
    "check",
    [
        'bool ok = host[5] == 5;\n  printf("%s\\n", ok ? "PASS" : "FAIL");',
        "int errors = 0;\n  for (int i = 0; i < 64; i++) errors += host[i] != i;\n  assert(errors == 0);",
    ],
)
def test_verdict_that_spoiled_data_fails_too_does_not_clear_the_kernel(project, check):
    report = run(project, one_file(COPY, "copy<<<1, 64>>>(in + 1, out);", check))
    assert answer(report) == ("diagnosed", "logic", "copy")


def test_allocation_that_cannot_fit(project):
    report = run(
        project,
        one_file(
            COPY, "cudaError_t status = cudaMalloc(&in, 1ull << 45);\n  assert(status == cudaSuccess);", ""
        ),
    )
    assert answer(report) == ("diagnosed", "oom", None)


def floats(kernels, launches, check):
    return f"""{HEADERS}{kernels}
int main() {{
  float *data, got[64];
  cudaMalloc(&data, sizeof got);
  {launches}
  cudaMemcpy(got, data, sizeof got, cudaMemcpyDeviceToHost);
  {check}
}}
"""


def test_nan_that_the_check_lets_through(project):
    kernel = (
        "__global__ void correct(float* data, "
        "int step) { data[threadIdx.x] = (threadIdx.x * step) / (1 - powf(0.9f, step)); }"
    )
    report = run(
        project, floats(kernel, "correct<<<1, 64>>>(data, 0);", "if (fabsf(got[3] - 1) > 1e-3f) abort();")
    )
    assert answer(report) == ("latent", "nan", "correct")


def test_nan_says_when_flushing_denormals_matters(project):
    kernel = (
        "__global__ void scale(float* data, float tiny) { float x = tiny * 1e-10f; "
        "data[threadIdx.x] = x > 0 ? (1 / x) * (tiny - tiny * threadIdx.y - tiny) : 0; }"
    )
    report = run(project, floats(kernel, "scale<<<1, 64>>>(data, 1e-30f);", "assert(got[0] == 0);"))
    assert answer(report) == ("diagnosed", "nan", "scale")
    assert "with denormals flushed to zero, the check passes" in report["kernels"][0]["evidence"]


SERIES = (
    "__global__ void series(float* data, int n) { float sum = 0; for (int i = 1; i <= n; "
    "i++) sum += 1.f / (i + threadIdx.x); data[threadIdx.x] = sum; }"
)
CHECK = (
    "for (int t = 0; t < 64; t++) {\n"
    "    double want = 0;\n"
    "    for (int i = 1; i <= 200; i++) want += 1.0 / (i + t);\n"
    "    assert(fabs(got[t] - want) < %s);\n"
    "  }"
)


def test_roundoff_in_an_array_suggests_a_tolerance(project):
    report = run(project, floats(SERIES, "series<<<1, 64>>>(data, 200);", CHECK % "3e-7"))
    assert answer(report) == ("diagnosed", "roundoff", "series")
    assert "tolerance of" in report["advice"]
    assert report["fix"] is None


def test_small_error_beyond_rounding_is_logic(project):
    assert answer(run(project, floats(SERIES, "series<<<1, 64>>>(data, 199);", CHECK % "1e-4"))) == (
        "diagnosed",
        "logic",
        "series",
    )


def test_wait_on_a_managed_flag_that_nobody_sets_is_a_hang(project):
    kernel = "__global__ void wait(volatile int* flag) { while (!*flag) {} }"
    report = run(
        project,
        one_file(kernel, "int* flag; cudaMallocManaged(&flag, 4); *flag = 0; wait<<<1, 1>>>(flag);", ""),
    )
    assert answer(report) == ("diagnosed", "hang", "wait")


def test_launch_into_a_bad_stream_that_the_test_ignores(project):
    report = run(
        project, one_file(COPY, "copy<<<1, 64, 0, (cudaStream_t)&host>>>(in, out);", "assert(host[5] == 5);")
    )
    assert answer(report) == ("diagnosed", "launch", "copy")


def test_refused_copy_that_the_test_ignores(project):
    report = run(
        project,
        one_file(
            COPY,
            "copy<<<1, 64>>>(in, in); cudaMemcpy(out, in, 9999, cudaMemcpyDeviceToDevice);",
            "assert(host[5] == 5);",
        ),
    )
    assert answer(report) == ("diagnosed", "host", None)
    assert "cudaMemcpy" in report["summary"]


def test_overrun_in_a_test_that_passes(project):
    kernel = (
        "__global__ void next(const int* in, int* out) { int i = threadIdx.x; "
        "out[i] = in[i + 1] > 0 & i < 255; }"
    )
    assert answer(run(project, one_file(kernel, "next<<<1, 256>>>(in, out);", "assert(host[5] == 1);"))) == (
        "latent",
        "memory",
        "next",
    )


def test_only_the_failing_threads_launches_count(project):
    kernel = (
        "__global__ void flip(const int* in, int* out) {\n"
        "  __shared__ int box[64];\n"
        "  box[threadIdx.x] = in[threadIdx.x];\n"
        "  out[threadIdx.x] = box[63 - threadIdx.x];\n"
        "}\n"
    )
    launches = "flip<<<1, 64>>>(in, out);\n  std::thread([=] { copy<<<1, 1>>>(in + 100, in + 101); }).join();"
    assert answer(
        run(project, one_file("#include <thread>\n" + kernel + COPY, launches, "assert(host[0] == 63);"))
    ) == ("fixed", "race", "flip")


def test_nan_that_is_a_constant_of_the_maths_library(project):
    kernels = (
        "__global__ void power(float* data, float base) { data[threadIdx.x] = powf(base, "
        "0.5f + threadIdx.x); }\n"
        "__global__ void twice(float* data) { data[threadIdx.x] *= 2; }"
    )
    report = run(
        project, floats(kernels, "power<<<1, 8>>>(data, -2); twice<<<1, 8>>>(data);", "assert(got[0] < 9);")
    )
    assert answer(report) == ("diagnosed", "nan", "power")


def test_nan_that_is_thrown_away_is_not_the_origin(project):
    kernels = (
        "__global__ void careful(float* data, "
        "float zero) { data[threadIdx.x] = fmaxf(zero / (zero * threadIdx.x), -1); }\n"
        "__global__ void root(float* data) { data[threadIdx.x] = sqrtf(data[threadIdx.x]); }"
    )
    report = run(
        project, floats(kernels, "careful<<<1, 64>>>(data, 0); root<<<1, 64>>>(data);", "assert(got[0] < 9);")
    )
    assert answer(report) == ("diagnosed", "nan", "root")


def test_asserts_that_are_compiled_out(project):
    text = "#define NDEBUG\n" + one_file(COPY, "copy<<<1, 64>>>(in, out);", "assert(host[5] == 6);")
    assert answer(run(project, text)) == ("diagnosed", "unchecked", None)


def test_unchecked_use_of_unwritten_memory_is_told_and_does_not_bar_the_fix(project):
    library = RACY.replace(
        "  __shared__ int box[64];", "  __shared__ int box[64];\n  data[64 + threadIdx.x] += 1;"
    )
    library = library.replace("cudaMalloc(&data, sizeof host)", "cudaMalloc(&data, 2 * sizeof host)")
    report = project.with_make({"lib.cu": library, "app_test.cc": ASSERTS}).run("app_test")
    assert answer(report) == ("fixed", "race", "reverse")
    assert [each["cause"] for each in report["fix"]["left"]] == ["uninitialized"]


@pytest.mark.parametrize(
    ("launches", "check", "want"),
    [
        ("copy<<<1, 64>>>(fresh, out);", "host[64] == 0", ("passed", None, None)),
        ("copy<<<1, 64>>>(fresh, out);", "host[5] == 0", ("diagnosed", "uninitialized", "copy")),
        (
            "copy<<<1, 64>>>(fresh, in); triple<<<1, 64>>>(in, out);",
            "host[5] == 0",
            ("diagnosed", "uninitialized", "copy"),
        ),
        (
            "copy<<<1, 64>>>(fresh, out + 64); triple<<<1, 64>>>(in, out);",
            "host[5] == 10",
            ("diagnosed", "logic", "triple"),
        ),
    ],
    ids=["unseen", "checked", "used later", "beside the fault"],
)
def test_copy_of_unwritten_memory_is_blamed_only_if_the_failure_depends_on_it(project, launches, check, want):
    triple = "__global__ void triple(const int* in, int* out) { out[threadIdx.x] = 3 * in[threadIdx.x]; }\n"
    launches = f"int* fresh; cudaMalloc(&fresh, 256); {launches}"
    report = run(project, one_file(COPY + triple, launches, f"assert({check});"))
    assert answer(report) == want
    assert any(each["blamed"] for each in report["hazards"]) == (want[1] == "uninitialized")


@pytest.mark.parametrize(
    ("expected", "want"),
    [("0", ("fixed", "uninitialized", "mark")), ("1", ("diagnosed", "logic", "mark"))],
    ids=["zeros are wanted", "ones are wanted"],
)
def test_gap_in_an_output_that_only_the_host_reads(project, expected, want):
    library = """
__global__ void mark(int* flags) { flags[2 * threadIdx.x] = 1; }
void marked(int* host) {
  int* flags;
  cudaMalloc(&flags, 64 * sizeof(int));
  mark<<<1, 32>>>(flags);
  cudaMemcpy(host, flags, 64 * sizeof(int), cudaMemcpyDeviceToHost);
}"""
    test = f"int main() {{\n  int host[64];\n  marked(host);\n  assert(host[5] == {expected});\n}}\n"
    files = {"lib.cu": library, "app_test.cc": f"#include <cassert>\nvoid marked(int*);\n{test}"}
    report = project.with_make(files).run("app_test")
    assert answer(report) == want
    if report["fix"]:
        assert project.added_lines(report) == ["cudaMemsetAsync(flags, 0, 64 * sizeof(int));"]
