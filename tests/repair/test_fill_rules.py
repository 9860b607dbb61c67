"""Fills, launches on the wrong stream, and barriers that only some threads reach."""

from functools import partial

import pytest
from handmade import Array, Scene
from test_bounds_rules import INDEX, N, added, kernel

from kbisect.model import Access


@pytest.fixture
def scene(tmp_path):
    return partial(Scene, tmp_path)


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (
            ["__shared__ int s[64];", "atomicAdd(&s[a[i]], 1);"],
            ["for (int slot = threadIdx.x; slot < 64; slot += blockDim.x) s[slot] = 0;", "__syncthreads();"],
        ),
        (
            ["__shared__ int s;", "__syncthreads();", "atomicMax(&s, a[i]);"],
            ["if (threadIdx.x == 0) s = INT_MIN;"],
        ),
        (
            [
                "__shared__ float s[128];",
                "if (i < n) s[threadIdx.x] = a[i];",
                "__syncthreads();",
                "if (i < 64) s[i] = fminf(s[i], s[i + 64]);",
            ],
            ["else s[threadIdx.x] = INFINITY;"],
        ),
        (["__shared__ int s[64];", "atomicExch(&s[0], 1);"], None),
    ],
)
def test_shared_memory_gets_the_identity(scene, lines, wanted):
    found = scene(kernel("int* a, int n", INDEX, *lines), a=N, n=1000)
    assert added(found.patches(lines[-1].rpartition(") ")[2], "s", "uninitialized")) == wanted


SUM = kernel("float* total, const float* a, int n", INDEX, "if (i < n) atomicAdd(total, a[i]);")


@pytest.mark.parametrize(
    ("host", "length", "wanted"),
    [
        (
            ["work<<<8, 128, 0, stream>>>(total, a, n);"],
            1,
            "cudaMemsetAsync(total, 0, sizeof(*total), stream);",
        ),
        (["work<<<8, 128>>>(total, a, n);"], 1000, "cudaMemsetAsync(total, 0, n * sizeof(*total));"),
        (
            ["CHECK(cudaMalloc(&total, bytes));", "work<<<8, 128>>>(total, a, n);"],
            16,
            "CHECK(cudaMemsetAsync(total, 0, bytes));",
        ),
        (["work<<<8, 128>>>(total, a, n);"], 16, None),
    ],
)
def test_accumulator_is_cleared_on_the_launchs_stream(scene, host, length, wanted):
    text = (
        SUM
        + "\n  ".join(["void start(float* total, float* a, int n, cudaStream_t stream) {", *host])
        + "\n}\n"
    )
    found = scene(text, total=Array(length), a=N, n=1000)
    patches = found.patches(
        "atomicAdd", "total", "uninitialized", launched="work<<<", allocated="cudaMalloc" * (len(host) > 1)
    )
    assert added(patches) == (wanted and [wanted])


def test_accumulator_of_each_turn_is_cleared_for_both_sides_of_a_branch(scene):
    launches = [
        "if (k & 1)",
        "  work<<<8, 128>>>(total, a, n);",
        "else",
        "  work<<<8, 64>>>(total, b, n);",
        "show(total);",
    ]
    text = SUM + "\n    ".join(["void start() {\n  for (int k = 0; k < 9; k++) {", *launches]) + "\n  }\n}\n"
    found = scene(text, total=Array(1), a=N, n=1000)
    assert found.patches("atomicAdd", "total", "uninitialized", launched="work<<<")[0] == [
        "clear-output",
        "+cudaMemsetAsync(total, 0, sizeof(*total));",
    ]


@pytest.mark.parametrize(
    ("between", "wanted"),
    [
        (
            "cudaMemcpy(&sum, total, 4, cudaMemcpyDeviceToHost);",
            ["cudaMemsetAsync(total, 0, sizeof(*total));"],
        ),
        ("cudaMemcpy(total, &bias, 4, cudaMemcpyHostToDevice);", None),
        ("cudaMemset(total, 0, 4);", None),
    ],
)
def test_sum_that_holds_an_earlier_result(scene, between, wanted):
    text = SUM + f"void start() {{\n  {between}\n  work<<<8, 128>>>(total, a, n);\n}}\n"
    found = scene(text, total=Array(1), a=N, n=1000).patches("work(", "", "wrong-result", launched="work<<<")
    assert added(found) == wanted
    assert all(each[0] == "clear-output?" for each in found)


def test_caller_that_allocates_a_sum_clears_it(scene):
    launcher = "void add(float* total) {\n  work<<<8, 128>>>(total, a, n);\n}\n"
    text = SUM + launcher + "void start() {\n  cudaMalloc(&sum, bytes);\n  add(sum);\n}\n"
    places = {"launched": "work<<< <- add(sum)", "allocated": "cudaMalloc"}
    found = scene(text, total=Array(1), a=N, n=1000).patches("atomicAdd", "total", "uninitialized", **places)
    assert added(found) == ["cudaMemsetAsync(sum, 0, bytes);"]


@pytest.mark.parametrize(
    ("after", "other", "wanted"),
    [
        ("", "cudaMemset(bias, 0, 4);", "cudaMemsetAsync(sum, 0, bytes);"),
        ("show(total);", "cudaMemset(bias, 0, 4);", "cudaMemsetAsync(total, 0, sizeof(*total));"),
        ("", "", "cudaMemsetAsync(total, 0, sizeof(*total));"),
    ],
)
def test_sum_over_several_calls_is_cleared_once(scene, after, other, wanted):
    launcher = f"void add(float* total) {{\n  work<<<8, 128>>>(total, a, n);\n  {after}\n}}\n"
    text = SUM + launcher + f"void prepare() {{\n  cudaMalloc(&sum, bytes);\n  {other}\n}}\n"
    found = scene(text, total=Array(1), a=N, n=1000)
    patches = found.patches("atomicAdd", "total", "uninitialized", launched="work<<<", allocated="cudaMalloc")
    assert added(patches) == [wanted]


def test_fill_of_what_is_added_to_once_is_only_a_guess(scene):
    text = kernel("float* a, int n", INDEX, "a[i] += 1;") + "void start() {\n  work<<<8, 128>>>(a, n);\n}\n"
    found = scene(text, a=N, n=1000).patches("a[i] +=", "a", "uninitialized", launched="work<<<")
    assert [each[0] for each in found] == ["clear-output?"]


def test_bins_that_a_helper_counts_in(scene):
    helper = "__device__ void count(int* bins, int v) {\n  atomicAdd(bins + v, 1);\n}"
    text = kernel("int* a", "__shared__ int s[64];", "count(s, *a);", "*a += s[1 + *a] & 7;", before=helper)
    assert "s[slot] = 0;" in added(scene(text, a=N).patches("atomicAdd <- count(s", "s", "uninitialized"))[0]


def test_no_test_is_edited_and_no_input_is_made_up(scene):
    text = SUM + "TEST(Sum, Works) {\n  work<<<8, 128>>>(total, a, n);\n}\n"
    assert (
        scene(text, total=Array(1), a=N, n=1000).patches(
            "atomicAdd", "total", "uninitialized", launched="work<<<"
        )
        == []
    )
    text = (
        kernel("float* a, float* b", INDEX, "b[i] = a[i];")
        + "void start() {\n  cudaMalloc(&a, bytes);\n  work<<<8, 128>>>(a, b);\n}\n"
    )
    patches = partial(
        scene(text, a=N, b=N).patches,
        "b[i]",
        "a",
        "uninitialized",
        launched="work<<<",
        allocated="cudaMalloc",
    )
    assert patches() == []
    assert patches(is_partly_written=True) == [["clear-output?", "+cudaMemsetAsync(a, 0, bytes);"]]


def test_own_element_is_set_before_its_loop(scene):
    text = kernel("float* a, float* b", INDEX, "for (int j = 0; j < 9; j++) a[i] += b[j];")
    assert added(scene(text, a=N, b=N).patches("a[i] +=", "a", "uninitialized")) == ["a[i] = 0.0f;"]


def test_tensor_of_an_extension(scene):
    text = SUM + "void start() {\n  auto total = torch::empty({1}, options);\n}\n"
    patches = scene(text, total=Array(1), a=N, n=1000).patches(
        "atomicAdd", "total", "uninitialized", allocated="auto total"
    )
    assert added(patches) == ["auto total = torch::zeros({1}, options);"]


@pytest.mark.parametrize(
    ("head", "wanted"),
    [
        ("void start(float* a, cudaStream_t queue) {", ["work<<<1, 1, 0, queue>>>(a);"]),
        (
            "#include <torch/types.h>\nvoid start(float* a) {",
            ["#include <c10/cuda/CUDAStream.h>", "work<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(a);"],
        ),
        ("void start(float* a, cudaStream_t one, cudaStream_t other) {", ["cudaDeviceSynchronize();"]),
    ],
)
def test_launch_on_the_wrong_stream(scene, head, wanted):
    found = scene(kernel("float* a", "*a = 1;") + f"{head}\n  work<<<1, 1>>>(a);\n}}\n")
    launches = [
        found.launch(1, stack=tuple, stream=1),
        found.launch(2, stack=partial(found.stack, "work<<<")),
    ]
    assert added(found.proposals("stream-order", [Access("write", each) for each in launches])) == wanted


@pytest.mark.parametrize(
    ("call", "barrier"),
    [
        ("if (threadIdx.x % 32 >= HALF) shift(s, threadIdx.x);", "__syncwarp(0xffff0000);"),
        ("if ((threadIdx.x & 1) == 0) shift(s, threadIdx.x);", "__syncwarp(0x55555555);"),
        ("if (threadIdx.x < n) shift(s, threadIdx.x);", "__syncwarp();"),
    ],
)
def test_helper_that_some_lanes_call_waits_for_those(scene, call, barrier):
    helper = "#define HALF (32 / 2)\n__device__ void shift(int* s, int t) {\n  s[t] = t;\n  use(s[t ^ 2]);\n}"
    found = scene(kernel("int n", "__shared__ int s[128];", call, before=helper), n=16)
    accesses = [
        Access(action, found.launch(1, stack=tuple), found.stack(f"{at} <- shift(s"))
        for action, at in (("write", "s[t] ="), ("read", "use("))
    ]
    assert added(found.proposals("race", accesses, reach="warp")) == [barrier]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (
            ["for (int j = i; j < n; j += 128) {", "  s[i] = j;", "  __syncthreads();", "  use(s);", "}"],
            "for (int j = i; __syncthreads_or(j < n); j += 128) { if (j < n) { s[i] = j; } "
            "__syncthreads(); if (j < n) { use(s); } }",
        ),
        (
            ["for (int k = 64; k > i; k /= 2) {", "  __syncthreads();", "  fold(s, k);", "}"],
            "for (int k = 64; __syncthreads_or(k > i); k /= 2) { __syncthreads(); "
            "if (k > i) { fold(s, k); } }",
        ),
        (
            [
                "for (int j = 0; j < n; j++) {",
                "  if (i >= j) continue;",
                "  s[i] = j;",
                "  __syncthreads();",
                "}",
            ],
            "for (int j = 0; j < n; j++) { if (i < j) { s[i] = j; } __syncthreads(); }",
        ),
        (
            [
                "if (i < n) {",
                "  s[i] = 1;",
                "  for (int k = 64; k; k /= 2) {",
                "    __syncthreads();",
                "    fold(s, k);",
                "  }",
                "  use(s);",
                "}",
            ],
            "if (i < n) { s[i] = 1; } for (int k = 64; k; k /= 2) { "
            "__syncthreads(); if (i < n) { fold(s, k); } } if (i < n) { use(s); }",
        ),
    ],
)
def test_every_thread_is_led_to_the_barrier(scene, lines, wanted):
    found = scene(kernel("int n", INDEX, *lines), n=100)
    access = Access("sync", found.launch(1, stack=tuple), found.stack("__syncthreads"))
    text = found.texts("skipped-barrier", [access])["reach-barrier-together"]
    assert " ".join(text.partition(INDEX)[2].split()) == f"{wanted} }}"
