"""Guards, and what a launch lacks: the limit comes from the run's values, and in doubt there is no patch."""

from functools import partial

import pytest
from handmade import Array, Scene

from kbisect.model import Access

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
PLANE = "int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;"
N = Array(1000)


@pytest.fixture
def scene(tmp_path):
    return partial(Scene, tmp_path)


def kernel(parameters, *lines, before=""):
    return "\n".join(
        [before, f"__global__ void work({parameters}) {{", *(f"  {each}" for each in lines), "}\n"]
    )


def added(patches):
    return [each[1:] for each in patches[0][1:] if each[0] == "+"] if patches else None


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["a[i] = 1;"], ["if (i >= n) return;"]),
        (["if (i <= n) a[i] = 1;"], ["if (i < n) a[i] = 1;"]),
        (["if (i > n) return;", "a[i] = 1;"], ["if (i >= n) return;"]),
        (["if (n >= i) a[i] = 1;"], ["if (n > i) a[i] = 1;"]),
        (["if (i < n + 1) a[i] = 1;"], ["if (i < n) a[i] = 1;"]),
        (
            ["for (; i <= n; i += gridDim.x * blockDim.x) a[i] = 1;"],
            ["for (; i < n; i += gridDim.x * blockDim.x) a[i] = 1;"],
        ),
        (["float v = a[min(i, n)];"], ["float v = a[min(i, n - 1)];"]),
        (["if (a[i] > 0 && i < n) b[0] = 1;"], ["if (i < n && a[i] > 0) b[0] = 1;"]),
        (["*(a + i) = 1;"], ["if (i >= n) return;"]),
        (["float* own = &a[i];", "*own = a[i];"], ["if (i >= n) return;"]),
        (
            ["a[i] = 1;", "__syncthreads();", "b[i] = a[i];"],
            ["if (i < n) a[i] = 1;", "if (i < n) b[i] = a[i];"],
        ),
        (["if (i < n) b[i] = a[i + 1];"], ["if (i < n) b[i] = (i + 1 < n ? a[i + 1] : 0.0f);"]),
        (["if (i < n) b[i] = a[(int)b[i]];"], None),
    ],
)
def test_one_dimension(scene, lines, wanted):
    text = kernel("float* a, float* b, int n, int scale", INDEX, *lines)
    at = next(each for each in lines if ("a[" in each and "&a" not in each) or "(a +" in each)
    found = added(scene(text, a=N, b=N, n=1000, scale=3).patches(at[max(at.find("a["), 0) :], "a"))
    assert found == wanted


@pytest.mark.parametrize(
    ("numbers", "wanted"),
    [
        ({"n": 1000, "m": 7}, ["if (i >= n) return;"]),
        ({"n": 7, "m": 1000}, ["if (i >= m) return;"]),
        ({"n": 20, "m": 50}, ["if (i >= n * m) return;"]),
        ({"n": 1000, "m": 1000}, None),
        ({"n": 4000, "m": 7}, None),
    ],
)
def test_limit_is_the_one_argument_that_equals_the_length(scene, numbers, wanted):
    text = kernel("float* a, int n, int m", INDEX, "a[i] = 1;")
    assert added(scene(text, a=N, **numbers).patches("a[i]", "a")) == wanted


def test_allocation_that_is_too_small_gets_no_guard(scene):
    text = kernel("float* a, int n", INDEX, "if (i < n) a[i] = 1;")
    assert scene(text, a=Array(250), n=1000).patches("a[i]", "a") == []


@pytest.mark.parametrize(
    ("lines", "width", "height", "wanted"),
    [
        (["a[y * w + x] = 1;"], 50, 20, "if (y >= h || x >= w) return;"),
        (["a[y * w + x] = 1;"], 64, 20, "if (y >= h || x >= w) return;"),
        (["int at = x + w * y;", "a[at] = 1;"], 20, 20, "if (y >= h || x >= w) return;"),
        (["float* row = a + y * w;", "row[x] = 1;"], 50, 20, "if (y >= h || x >= w) return;"),
        (["if (y < h) a[y * w + x] = 1;"], 50, 20, "if (y < h && x < w) a[y * w + x] = 1;"),
        (["if (x >= w) return;", "a[y * w + x] = 1;"], 50, 20, "if (x >= w || y >= h) return;"),
        (["if (x <= w && y <= h) a[y * w + x] = 1;"], 64, 20, "if (x < w && y < h) a[y * w + x] = 1;"),
        (["if (x < w && y < w) a[y * w + x] = 1;"], 50, 20, "if (x < w && y < h) a[y * w + x] = 1;"),
    ],
)
def test_two_dimensions(scene, lines, width, height, wanted):
    text, grid = kernel("float* a, int w, int h", PLANE, *lines), (-(-width // 16), -(-height // 16))
    found = scene(text, grid, (16, 16), a=Array(width * height), w=width, h=height)
    assert added(found.patches(lines[-1].rpartition(") ")[2], "a")) == [wanted]


def test_step_to_the_row_above_and_one_that_only_gives_a_wrong_result(scene):
    text = kernel(
        "float* a, float* b, int w, int h",
        PLANE,
        "int i = y * w + x;",
        "float v = 0;",
        "if (%s) v = a[i - w] + a[i - 1];",
        "b[i] = v;",
    )
    found = partial(scene, grid=(4, 2), block=(16, 16), a=Array(2048), b=Array(2048), w=64, h=32)
    assert "x > 0 && y >= 1" in added(found(text % "x > 0").patches("v = a[", "a", is_below=True))[0]
    assert "y > 0 && x >= 1" in added(found(text % "y > 0").patches("work(", "a", "wrong-result"))[0]


def test_shared_memory_from_a_helper_is_padded_and_has_the_launchs_size(scene):
    head = ["float* s = SharedMemory<float>();", "int t = threadIdx.x;", INDEX]
    text = kernel(
        "float* a, int n", *head, "s[t] = a[i];", "__syncthreads();", "if (t < 64) s[t] += s[t + 64];"
    )
    assert added(scene(text, shared=512, a=N, n=1000).patches("s[t] =", "a")) == [
        "s[t] = i < n ? a[i] : 0.0f;"
    ]
    text = kernel("float* a, int n", *head, "int at = 2 * t;", "s[at] *= 2;", "__syncthreads();")
    assert added(scene(text, shared=512, a=N, n=1000).patches("s[at]")) == [
        "if (at < blockDim.x) s[at] *= 2;"
    ]


def test_inclusive_check_is_a_guess_where_nothing_is_overrun(scene):
    found = scene(kernel("float* a, int n", INDEX, "if (i <= n) a[i] = 1;"), a=Array(2000), n=1000)
    assert found.patches("work(", "a", "wrong-result")[0] == [
        "tighten-guard?",
        "-if (i <= n) a[i] = 1;",
        "+if (i < n) a[i] = 1;",
    ]


def test_padded_row_is_limited_by_its_width(scene):
    text = kernel("float* a, int w, int h, int pitch", PLANE, "a[y * pitch + x] = 1;")
    found = scene(text, (4, 2), (16, 16), a=Array(64 * 20), w=50, h=20, pitch=64)
    assert added(found.patches("a[y", "a")) == ["if (y >= h || x >= w) return;"]


def test_channels_and_offsets(scene):
    text = kernel("float* a, int n", INDEX, "for (int c = 0; c < 3; c++) a[3 * i + c] = 1;")
    assert added(scene(text, a=Array(3000), n=1000).patches("a[3", "a")) == ["if (i >= n) return;"]
    text = kernel(
        "int* starts, int* out, int n",
        INDEX,
        "int begin = starts[i];",
        "int end = starts[i + 1];",
        "out[i] = end - begin;",
    )
    found = scene(text, 512, starts=Array(1001), out=Array(5000), n=1000)
    assert added(found.patches("int end", "starts")) == ["if (i >= n) return;"]


TREE = [
    "__syncthreads();",
    "for (int k = 64; k; k /= 2) {",
    "  if (t < k) %s",
    "  __syncthreads();",
    "}",
    "if (t == 0) b[blockIdx.x] = s[0];",
]


@pytest.mark.parametrize(
    ("load", "step", "wanted"),
    [
        ("s[t] = a[i];", "s[t] += s[t + k];", "s[t] = i < n ? a[i] : 0.0f;"),
        ("s[t] = a[i];", "s[t] *= s[t + k];", "s[t] = i < n ? a[i] : 1.0f;"),
        ("s[t] = a[i];", "s[t] = fmaxf(s[t], s[t + k]);", "s[t] = i < n ? a[i] : -INFINITY;"),
        ("s[t] = a[i];", "s[t] = s[t] < s[t + k] ? s[t] : s[t + k];", "s[t] = i < n ? a[i] : INFINITY;"),
        ("s[t] = a[i];", "if (s[t + k] > s[t]) s[t] = s[t + k];", "s[t] = i < n ? a[i] : -INFINITY;"),
        ("s[t] = expf(a[i] - 1);", "s[t] += s[t + k];", "s[t] = i < n ? expf(a[i] - 1) : 0.0f;"),
        (
            "float v = a[i]; s[t] = expf(v);",
            "s[t] += s[t + k];",
            "float v = i < n ? a[i] : -INFINITY; s[t] = expf(v);",
        ),
        (
            "float v = a[i]; if (i + 64 < n) v += a[i + 64]; s[t] = v;",
            "s[t] += s[t + k];",
            "float v = i < n ? a[i] : 0.0f; if (i + 64 < n) v += a[i + 64]; s[t] = v;",
        ),
        ("float v = a[i]; v += b[0]; s[t] = v;", "s[t] += s[t + k];", None),
        ("float v = a[i]; s[t] = (v - 1) * (v - 1);", "s[t] += s[t + k];", None),
    ],
)
def test_tail_before_a_barrier_gets_the_reductions_identity(scene, load, step, wanted):
    lines = (each.replace("%s", step) for each in TREE)
    text = kernel(
        "float* a, float* b, int n", "__shared__ float s[128];", "int t = threadIdx.x;", INDEX, load, *lines
    )
    assert added(scene(text, a=N, b=Array(8), n=1000).patches(load, "a")) == (wanted and [wanted])


def test_tiles_of_a_product_and_a_template(scene):
    text = kernel(
        "const T* a, const T* b, T* c, int m, int n, int k",
        "__shared__ T as[TILE][TILE], bs[TILE][TILE];",
        "int row = blockIdx.y * TILE + threadIdx.y, col = blockIdx.x * TILE + threadIdx.x;",
        "T sum = 0;",
        "for (int t = 0; t < (k + TILE - 1) / TILE; t++) {",
        "  as[threadIdx.y][threadIdx.x] = a[row * k + t * TILE + threadIdx.x];",
        "  __syncthreads();",
        "  for (int j = 0; j < TILE; j++) sum += as[threadIdx.y][j] * bs[j][threadIdx.x];",
        "  __syncthreads();",
        "}",
        "c[row * n + col] = sum;",
        before="template <class T, int TILE>",
    )
    arrays = {"a": Array(20 * 40, 8), "b": Array(40 * 30, 8), "c": Array(20 * 30, 8)}
    found = scene(text, (2, 2), (16, 16), instance="work<double, 16>", **arrays, m=20, n=30, k=40)
    assert added(found.patches("as[threadIdx.y][threadIdx.x] =", "a")) == [
        "as[threadIdx.y][threadIdx.x] = row < m && t * TILE + threadIdx.x < k "
        "? a[row * k + t * TILE + threadIdx.x] : 0;",
        "if (row < m && col < n) c[row * n + col] = sum;",
    ]


def test_value_that_chooses_a_bin_is_not_padded(scene):
    text = kernel(
        "int* a, int n",
        "__shared__ int s[128];",
        INDEX,
        "int v = a[i];",
        "atomicAdd(&s[v], 1);",
        "__syncthreads();",
    )
    assert scene(text, a=N, n=1000).patches("int v", "a") == [["add-guard", "+if (i < n) {", "+}"]]


def test_helper_is_guarded_with_its_own_names(scene):
    helper = f"__device__ void put(float* to, int count) {{\n  {INDEX}\n  to[i] = 1;\n}}"
    found = scene(kernel("float* a, int n", "put(a, n);", before=helper), a=N, n=1000)
    assert added(found.patches("to[i] <- put(a", "a")) == ["if (i >= count) return;"]


def test_accessor_and_shared_array_declare_their_sides(scene):
    text = kernel("torch::PackedTensorAccessor32<float, 2> a", INDEX, "a[blockIdx.y][i] = 1;")
    assert added(scene(text, a=N).patches("a[block", "a")) == ["if (i >= a.size(1)) return;"]
    text = kernel(
        "float* a",
        "__shared__ float s[64];",
        "int t = threadIdx.x;",
        "s[t] += s[t + 32];",
        "__syncthreads();",
    )
    assert added(scene(text, a=N).patches("s[t] +=", "s")) == ["if (t < 32) s[t] += s[t + 32];"]


def test_first_of_an_empty_range(scene):
    text = kernel(
        "int* starts, int* list, int* out",
        INDEX,
        "int begin = starts[i], end = starts[i + 1];",
        "int last = list[end - 1];",
        "out[last] = 1;",
        "out[0] = 0;",
    )
    found = scene(text, starts=N, list=N, out=N).patches("int last", "list", is_below=True)
    assert found == [["guard-empty-range", "+if (begin < end) {", "+}"]]


@pytest.mark.parametrize(
    ("given", "shared", "extent", "wanted"),
    [
        ("", 0, 1024, ", threads * sizeof(double)"),
        (", threads", 128, 1024, ", threads * sizeof(double)"),
        (", threads * sizeof(float)", 512, 1024, ", threads * sizeof(double)"),
        (", threads * sizeof(double)", 1024, 2048, ", 2 * threads * sizeof(double)"),
        ("", 0, 1000, None),
    ],
)
def test_dynamic_shared_memory(scene, given, shared, extent, wanted):
    text = kernel("double* a", "extern __shared__ double s[];", "s[threadIdx.x] = 1;")
    text += f"void start(double* a, int threads) {{\n  work<<<8, threads{given}>>>(a);\n}}\n"
    found = scene(text, shared=shared, a=N).patches(
        "s[threadIdx", action="write", launched="work<<<", extent=extent
    )
    assert added(found) == (wanted and [f"work<<<8, threads{wanted}>>>(a);"])


@pytest.mark.parametrize(
    ("host", "size", "wanted"),
    [
        ("work<<<n / 128, 128>>>(a, n);", 1000, "work<<<(n + 128 - 1) / 128, 128>>>(a, n);"),
        (
            "dim3 grid(n / block.x);\n  work<<<grid, block>>>(a, n);",
            1000,
            "dim3 grid((n + block.x - 1) / block.x);",
        ),
        (
            "work<<<blocks(n), 128>>>(a, n);",
            1000,
            "int blocks(int count) { return (count + 128 - 1) / 128; }",
        ),
        ("work<<<n / 128, 128>>>(a, n);", 896, None),
    ],
)
def test_grid_that_is_rounded_down(scene, host, size, wanted):
    text = (
        kernel("float* a, int n", INDEX, "if (i < n) a[i] = 1;")
        + "int blocks(int count) { return count / 128; }\n"
    )
    text += f"void start(float* a, int n) {{\n  {host}\n}}\n"
    assert added(scene(text, 7, a=N, n=size).patches("work(", "a", "wrong-result", launched="work<<<")) == (
        wanted and [wanted]
    )


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["a[i * width + 1] = 1;"], ["a[(long long)i * width + 1] = 1;"]),
        (
            ["size_t start = (i * 2 + 1) * width;", "a[start] = 1;"],
            ["size_t start = ((long long)i * 2 + 1) * width;"],
        ),
        (
            [
                "int start = i * width;",
                "int at = start + 1, other = 0;",
                "int half = width / 2;",
                "a[at] = half;",
            ],
            ["long long start = (long long)i * width;", "long long at = start + 1, other = 0;"],
        ),
        (["char* row = a + i * width;", "*row = 1;"], ["char* row = a + (long long)i * width;"]),
    ],
)
def test_index_is_widened_where_it_wraps(scene, lines, wanted):
    found = scene(kernel("char* a, int width", INDEX, *lines), a=Array(3 << 30, 1), width=3 << 20)
    assert added(found.patches(lines[0], "a", "index-overflow")) == wanted


def test_check_that_is_kept_in_a_flag(scene):
    lines = ["bool valid = true;", "if (i > n) valid = false;", "__syncthreads();", "if (valid) a[i] = 1;"]
    found = scene(kernel("float* a, int n", INDEX, *lines), a=N, n=1000).patches("a[i]", "a")
    assert added(found) == ["if (i >= n) valid = false;"]


@pytest.mark.parametrize(("n", "wanted"), [(1000, ["if (i >= n) return;"]), (1024, None)])
def test_spare_threads_that_are_clamped_onto_the_last_element(scene, n, wanted):
    lines = ["int at = min(i, n - 1);", "float v = a[at];", "__syncthreads();", "a[at] = v + i;"]
    found = scene(kernel("float* a, int n", INDEX, *lines), a=Array(n), n=n)
    write = Access("write", found.launch(1, stack=tuple), found.stack("a[at] = v"))
    patches = found.proposals("race", [write, write], space="global", reach="warp")
    assert added([each for each in patches if each[0] == "add-guard"]) == wanted


@pytest.mark.parametrize(
    ("step", "wanted"),
    [
        ("v += up;", ["if (threadIdx.x % 32 >= d) v += up;"]),
        ("if (i >= d) v += up;", None),
        ("v = up;", None),
    ],
)
def test_first_lanes_of_a_scan_have_no_partner(scene, step, wanted):
    loop = ["for (int d = 1; d < 32; d *= 2) {", "  int up = __shfl_up_sync(~0u, v, d);", f"  {step}", "}"]
    found = scene(kernel("int* a", INDEX, "int v = a[i];", *loop, "a[i] = v;"), a=Array(1024))
    assert added(found.patches("work(", "a", "wrong-result")) == wanted


def test_step_of_a_scan_in_shared_memory(scene):
    text = kernel("int k", "__shared__ float s[256];", "int t = threadIdx.x;", "s[t] += s[t - k];")
    assert added(scene(text, k=2).patches("s[t] +=", "s", is_below=True)) == ["if (t >= k) s[t] += s[t - k];"]


def test_no_guard_where_each_axis_has_one_and_the_launch_swaps_two_numbers(scene):
    lines = ["if (y >= h || x >= w) return;", "a[y * w + x] = 1;"]
    found = scene(
        kernel("float* a, int h, int n, int w", PLANE, *lines), (2, 1), 64, a=Array(37), h=1, n=37, w=100
    )
    assert not [each for each in found.patches("a[y", "a") if each[0] == "add-guard"]
