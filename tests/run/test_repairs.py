"""Each rule mends a real program, with exactly these lines."""

import pytest
from samples import HEADERS, one_file
from support import answer

SUM = "assert(host[0] == 127 * 64);"
FILL = "  __shared__ int s[128];\n  int t = threadIdx.x;\n  s[t] = in[t];\n"
TOP = FILL + "  __syncthreads();\n  if (t < 64) s[t] += s[t + 64];\n  __syncthreads();\n"
END = "  if (t == 0) *out = s[0];\n"


def kernel(body, before=""):
    return f"{before}\n__global__ void work(const int* in, int* out) {{\n{body}}}\n"


# The kernel, the grid, the check, the cause, and lines that the fix must add.
REPAIRS = {
    "tail as a while loop": (
        kernel(
            TOP
            + (
                "  if (t < 32) {\n"
                "    int k = 32;\n"
                "    while (k) {\n"
                "      s[t] += s[t + k];\n"
                "      k /= 2;\n"
                "    }\n"
                "  }\n"
            )
            + END
        ),
        1,
        SUM,
        "race",
        ["if (t < k) s[t] += s[t + k];", "__syncwarp();"],
    ),
    "tail as a macro for each step": (
        kernel(
            TOP + "  if (t < 32) {\n    STEP(32); STEP(16); STEP(8); STEP(4); STEP(2); STEP(1);\n  }\n" + END,
            "#define STEP(k) s[t] += s[t + k]",
        ),
        1,
        SUM,
        "race",
        ["if (t < (k)) s[t] += s[t + k]; \\", "} while (0)"],
    ),
    "tail of conditional updates under half a warp": (
        kernel(
            FILL
            + (
                "  __syncthreads();\n"
                "  if (t < 16) {\n"
                "#pragma unroll\n"
                "    for (int k = 16; k > 0; k >>= 1) {\n"
                "      if (s[t + k] > s[t]) {\n"
                "        s[t] = s[t + k];\n"
                "      }\n"
                "    }\n"
                "  }\n"
                "  __syncthreads();\n"
                "  out[t] = s[0];\n"
            )
        ),
        1,
        "assert(host[99] == 31);",
        "race",
        ["if (t < k) {", "__syncwarp();"],
    ),
    "every warp reduces its own part": (
        kernel(
            "  __shared__ int s[160];\n"
            "  int t = threadIdx.x;\n"
            "  s[t] = in[t];\n"
            "  if (t < 32) s[128 + t] = 0;\n"
            "  __syncthreads();\n"
            "  for (int k = 16; k > 0; k /= 2) {\n"
            "    if (t % 32 < 16) s[t] += s[t + k];\n"
            "  }\n"
            "  if (t % 32 == 0) out[t / 32] = s[t];\n"
        ),
        1,
        "assert(host[0] == 496 && host[3] == 496 + 96 * 32);",
        "race",
        ["__syncwarp();"],
    ),
    "two barriers in one loop": (
        kernel(
            "  __shared__ int s[128];\n"
            "  int t = threadIdx.x, sum = 0;\n"
            "  for (int i = 0; i < 2; i++) {\n"
            "    s[t] = in[i * 128 + t];\n"
            "    sum += s[127 - t];\n"
            "  }\n"
            "  out[t] = sum;\n"
        ),
        1,
        "assert(host[0] == 127 + 255 && host[127] == 128);",
        "race",
        ["__syncthreads();", "__syncthreads();"],
    ),
    "barrier that belongs in the loop": (
        kernel(
            FILL
            + (
                "  __syncthreads();\n"
                "  for (int k = 64; k > 0; k /= 2) {\n"
                "    if (t < k) s[t] += s[t + k];\n"
                "  }\n"
                "  __syncthreads();\n"
            )
            + END
        ),
        1,
        SUM,
        "race",
        ["__syncthreads();"],
    ),
    "branch that must be cut": (
        kernel(
            "  __shared__ int s[128];\n"
            "  int t = threadIdx.x;\n"
            "  if (t < 100) {\n"
            "    s[t] = in[t];\n"
            "    out[t] = s[99 - t];\n"
            "  }\n"
            "  out[128 + t] = 1;\n"
        ),
        1,
        "assert(host[0] == 99);",
        "race",
        ["__syncthreads();", "if (t < 100) {"],
    ),
    "barriers on both sides of an if": (
        kernel(
            "  __shared__ int s[128];\n"
            "  int t = threadIdx.x;\n"
            "  if (t < 64) {\n"
            "    s[t] = in[t];\n"
            "    __syncthreads();\n"
            "    out[t] = s[t + 64];\n"
            "  } else {\n"
            "    s[t] = 2 * in[t];\n"
            "  }\n"
            "  out[128 + t] = s[t];\n"
        ),
        1,
        "assert(host[0] == 128);",
        "barrier",
        ["__syncthreads();"],
    ),
    "flag that is reset before all have seen it": (
        kernel(
            "  int t = threadIdx.x;\n"
            "  if (t == 0) out[1] = 1;\n"
            "  __syncthreads();\n"
            "  if (t >= 32) return;\n"
            "  while (!atomicAdd(out + 1, 0)) {\n"
            "  }\n"
            "  if (t == 0) atomicExch(out + 1, 0);\n"
            "  out[32 + t] = 1;\n"
        ),
        1,
        "assert(host[63] == 1);",
        "race",
        ["__syncwarp();"],
    ),
    "check that only says yes or no": (
        kernel(FILL + "  out[t] = s[127 - t];\n"),
        1,
        "assert(std::vector<int>(host.begin(), host.begin() + 128) == [] { std::vector<int> v; "
        "for (int i = 127; i >= 0; i--) v.push_back(i); return v; }());",
        "race",
        ["__syncthreads();"],
    ),
    "cooperative groups in a lambda": (
        kernel(
            "  auto block = cooperative_groups::this_thread_block();\n"
            "  __shared__ int s[128];\n"
            "  auto flip = [&](int t) {\n"
            "    s[t] = in[t];\n"
            "    return s[127 - t];\n"
            "  };\n"
            "  out[threadIdx.x] = flip(block.thread_rank());\n",
            "#include <cooperative_groups.h>",
        ),
        1,
        "assert(host[0] == 127);",
        "race",
        ["block.sync();"],
    ),
    "exchange within a warp takes the cheaper barrier": (
        kernel(FILL + "  out[t] = s[t ^ 1];\n"),
        1,
        "assert(host[0] == 1);",
        "race",
        ["__syncwarp();"],
    ),
    "write and read in a macro": (
        kernel(
            "  __shared__ int s[128];\n  int t = threadIdx.x;\n  FLIP(t);\n",
            "#define FLIP(i) \\\n"
            "  do { \\\n"
            "    s[i] = in[i]; \\\n"
            "    out[i] = s[127 - (i)]; \\\n"
            "  } while (0)",
        ),
        1,
        "assert(host[0] == 127);",
        "race",
        ["__syncthreads(); \\"],
    ),
    "shift in place": (
        kernel(FILL + "  __syncthreads();\n  s[t] = s[(t + 127) % 128];\n  out[t] = s[t];\n"),
        1,
        "assert(host[9] == 8);",
        "race",
        ["const int updated = s[(t + 127) % 128];", "s[t] = updated;"],
    ),
    "mask that leaves lanes out": (
        kernel(
            "  int v = in[threadIdx.x];\n"
            "  for (int k = 16; k; k /= 2) v += __shfl_down_sync(0xffff, v, k);\n"
            "  if (threadIdx.x == 0) *out = v;\n"
        ),
        1,
        "assert(host[0] == 496);",
        "barrier",
        ["for (int k = 16; k; k /= 2) v += __shfl_down_sync(0xffffffffu, v, k);"],
    ),
    "mask in a wrapper's default argument": (
        kernel(
            "  int t = threadIdx.x;\n"
            "  if (t < 4) {\n"
            "    out[t] = vote(in[t] > 0);\n"
            "  }\n"
            "  __syncthreads();\n",
            "__device__ int vote(bool p, unsigned mask = 0xffffffff) { return __ballot_sync(mask, p); }",
        ),
        1,
        "assert(host[0] == 14);",
        "barrier",
        ["const unsigned lanes = __ballot_sync(0xffffffffu, t < 4);", "out[t] = vote(in[t] > 0, lanes);"],
    ),
    "mask in inline assembly": (
        kernel(
            "  int v = in[threadIdx.x], r;\n"
            '  asm("shfl.sync.up.b32 %0, %1, 1, 0, %1;" : "=r"(r) : "r"(v));\n'
            "  out[threadIdx.x] = r;\n"
        ),
        1,
        "assert(host[9] == 8);",
        "barrier",
        ['asm("shfl.sync.up.b32 %0, %1, 1, 0, 0xffffffff;" : "=r"(r) : "r"(v));'],
    ),
    "maximum over blocks": (
        kernel("  int v = in[blockIdx.x * 128 + threadIdx.x];\n  if (v > *out) *out = v;\n"),
        2,
        "assert(host[0] == 255);",
        "race",
        ["atomicMax(out, v);"],
    ),
    "one thread signals for its whole block": (
        kernel(
            "  int t = threadIdx.x;\n"
            "  if (blockIdx.x == 0 && t < 100) {\n"
            "    out[2 + t] = in[t];\n"
            "    if (t == 0) atomicExch(out + 1, 1);\n"
            "  }\n"
            "  if (blockIdx.x == 1 && t == 0) {\n"
            "    while (!atomicAdd(out + 1, 0)) {\n"
            "    }\n"
            "    *out = out[101];\n"
            "  }\n"
        ),
        2,
        "assert(host[0] == 99);",
        "race",
        ["__threadfence();", "__syncthreads();"],
    ),
    "fence before the last block sums": (
        kernel(
            "  if (threadIdx.x) return;\n"
            "  out[2 + blockIdx.x] = in[blockIdx.x + 1];\n"
            "  if (atomicAdd(out + 1, 1) == 1) *out = out[2] + out[3];\n"
        ),
        2,
        "assert(host[0] == 3);",
        "race",
        ["__threadfence();"],
    ),
}


@pytest.mark.parametrize("name", REPAIRS)
def test_kernel_is_mended(project, name):
    text, blocks, check, cause, lines = REPAIRS[name]
    report = project.with_make(
        {"app_test.cu": one_file(text, f"work<<<{blocks}, 128>>>(in, out);", check)}
    ).run("app_test")
    assert answer(report)[1:] == (cause, "work")
    assert report["fix"], report["trials"]
    added = project.added_lines(report)
    assert all(added.count(line) >= lines.count(line) for line in lines), added
    assert sum("sync" in line for line in added) <= max(2, len(lines))


def test_cutting_a_branch_keeps_its_comments(project):
    body = (
        "  __shared__ int s[128];\n"
        "  int t = threadIdx.x;\n"
        "  if (t < 100) {\n"
        "    // one\n"
        "    s[t] = in[t];  // two\n"
        "    // three\n"
        "    out[t] = s[99 - t];\n"
        "    // four\n"
        "  }\n"
        "  out[128 + t] = 1;\n"
    )
    project.with_make(
        {"app_test.cu": one_file(kernel(body), "work<<<1, 128>>>(in, out);", "assert(host[0] == 99);")}
    ).run("--apply", "app_test")
    cut = body.replace("two\n", "two\n  }\n  __syncthreads();\n  if (t < 100) {\n")
    assert cut in (project.root / "app_test.cu").read_text()


def test_barrier_is_kept_out_of_a_branch_that_declares_a_variable(project):
    body = (
        "  __shared__ int s[128];\n"
        "  int t = threadIdx.x;\n"
        "  if (t < 100) {\n"
        "    int other = 99 - t;\n"
        "    s[t] = in[t];\n"
        "    out[t] = s[other];\n"
        "  }\n"
        "  out[128 + t] = 1;\n"
    )
    report = project.with_make(
        {"app_test.cu": one_file(kernel(body), "work<<<1, 128>>>(in, out);", "assert(host[0] == 99);")}
    ).run("app_test")
    assert [trial["outcome"] for trial in report["trials"]] == ["fixed"]
    project.shell(f"git apply {report['fix']['path']}")
    assert project.kbisect("scan").returncode == 0


def test_race_is_no_fix_while_a_second_bug_remains(project):
    text = one_file(
        kernel(FILL + "  out[t] = s[126 - t % 127];\n"),
        "work<<<1, 128>>>(in, out);",
        "assert(host[0] == 127);",
    )
    report = project.with_make({"app_test.cu": text}).run("app_test")
    assert (report["verdict"], report["fix"]) == ("diagnosed", None)
    assert any("still fails" in note for note in report["notes"])


def test_host_waits_for_its_stream(project):
    library = """
        __global__ void fill(int* data) { data[threadIdx.x] = 5; }
        int last() {
          int *data, *pinned;
          cudaStream_t stream;
          cudaStreamCreate(&stream);
          cudaMalloc(&data, 128);
          cudaMallocHost(&pinned, 128);
          fill<<<1, 32, 0, stream>>>(data);
          cudaMemcpyAsync(pinned, data, 128, cudaMemcpyDeviceToHost, stream);
          return pinned[31];
        }
    """
    report = project.with_make(
        {
            "lib.cu": library,
            "app_test.cc": HEADERS + "int last();\nint main() { int got = last(); assert(got == 5); }\n",
        }
    ).run("app_test")
    assert answer(report)[:2] == ("fixed", "stream")
    assert project.added_lines(report) == ["cudaStreamSynchronize(stream);"]


def test_failure_only_without_blocking_launches(project):
    body = "int* m;\n  cudaMallocManaged(&m, 4);\n  *m = 0;\n  work<<<1, 1>>>(in, m);\n  int got = *m;"
    report = project.with_make(
        {"app_test.cu": one_file(kernel("  *out = in[7];\n"), body, "assert(got == 7);")}
    ).run("app_test")
    assert answer(report) == ("fixed", "stream", "work")
    assert "It does not fail with CUDA_LAUNCH_BLOCKING=1." in report["notes"]


def test_patch_that_passes_but_leaves_an_overrun_is_offered_as_no_fix(project):
    text = one_file(
        kernel(FILL + "  out[t] = s[127 - t];\n  out[128 + t] = in[129 + t];\n"),
        "work<<<1, 128>>>(in, out);",
        "assert(host[0] == 127);",
    )
    report = project.with_make({"app_test.cu": text}).run("app_test")
    assert (*answer(report), report["fix"]) == ("diagnosed", "race", "work", None)
    assert "+  __syncthreads();" in (project.root / ".kbisect/0001/partial-app_test.diff").read_text()
