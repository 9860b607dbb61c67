"""Masks, guards, fills, grids and streams in Triton, Numba, CuPy and PyTorch."""

import textwrap
from functools import partial

import pytest
from handmade import Array, Scene
from test_bounds_rules import added

from kbisect.model import Access


def triton(tmp_path, parameters, *lines, host="", grid=7, **values):
    """Upper-case parameters are constants, and a stride of 1 is compiled in too."""
    head = ", ".join(each + ": tl.constexpr" * each.isupper() for each in parameters.split())
    body = textwrap.indent("\n".join(lines), "    ")
    text = "import torch\nimport triton\nimport triton.language as tl\n\n"
    text += f"@triton.jit\ndef work({head}):\n{body}\n\n{host}"
    fixed = {name: value for name, value in values.items() if name.isupper() or value == 1}
    signature = (
        f"{name}={value}" if name in fixed else f"{name}:{'*fp32' if isinstance(value, Array) else 'i32'}"
        for name, value in values.items()
    )
    given = {name: value for name, value in values.items() if name not in fixed}
    return Scene(tmp_path, text, grid, name="work.py", signature=" ".join(signature), **given)


def rows(tmp_path, *lines, **more):
    start = ["at = tl.arange(0, B)", "row = tl.program_id(0) * n + at"]
    return triton(tmp_path, "x y n B", *start, *lines, x=Array(700), y=Array(700), n=100, B=128, **more)


@pytest.mark.parametrize(
    ("use", "other"),
    [
        ("tl.sum(v * v)", ", other=0.0"),
        ("tl.max(v, axis=0)", ', other=-float("inf")'),
        ("v.min()", ', other=float("inf")'),
        ("tl.max(tl.abs(v))", ", other=0.0"),
        ("tl.sum(tl.exp(v * 2 - tl.max(v)))", ', other=-float("inf")'),
        ("tl.sum(tl.where(at < n, v - 1, 0.0))", ""),
        ("v + 1", ""),
        ("tl.maximum(v, 0.0)", ""),
        ("tl.sum(tl.maximum(v, 0.0))", ", other=0.0"),
    ],
)
def test_load_gets_the_other_that_what_it_feeds_ignores(tmp_path, use, other):
    found = rows(tmp_path, "v = tl.load(x + row)", f"tl.store(y + row, {use}, at < n)").patches("v = tl", "x")
    assert found == [["triton-mask", "-v = tl.load(x + row)", f"+v = tl.load(x + row, mask=at < n{other})"]]


def test_other_that_nothing_ignores_is_only_a_guess(tmp_path):
    found = rows(tmp_path, "v = tl.load(x + row)", "tl.store(y, tl.sum(v - 1))").patches("v = tl", "x")
    assert found[0][0] == "triton-mask?"


def test_masks_own_name_is_used_and_an_inexact_one_is_replaced(tmp_path):
    found = rows(tmp_path, "inside = at < n", "tl.store(y + row, tl.load(x + row, mask=inside))").patches(
        "tl.store", "y"
    )
    assert added(found) == ["tl.store(y + row, tl.load(x + row, mask=inside), mask=inside)"]
    assert added(rows(tmp_path, "tl.store(y + row, 1.0, mask=at <= n)").patches("tl.store", "y")) == [
        "tl.store(y + row, 1.0, mask=at < n)"
    ]


def test_masked_load_gets_its_other_after_a_wrong_result(tmp_path):
    lines = ["v = tl.load(x + row, mask=at < n%s)", "tl.store(y, tl.max(v))"]
    for old, wanted in (("", True), (", other=0", True), (', other=float("-inf")', False)):
        found = rows(tmp_path, lines[0] % old, lines[1]).patches("def work", "x", "wrong-result")
        assert added(found) == ([lines[0] % ', other=-float("inf")'] if wanted else None)


def test_partial_mask_of_a_tile_whose_pointer_moves(tmp_path):
    found = triton(
        tmp_path,
        "a out m k stride_m stride_k BM BK",
        "rows = tl.program_id(0) * BM + tl.arange(0, BM)",
        "columns = tl.arange(0, BK)",
        "tile = a + rows[:, None] * stride_m + columns[None, :] * stride_k",
        "for step in range(0, tl.cdiv(k, BK)):",
        "    total += tl.load(tile, mask=rows[:, None] < m)",
        "    tile += BK * stride_k",
        grid=2, a=Array(20 * 40), out=Array(20), m=20, k=40, stride_m=40, stride_k=1, BM=16, BK=16,
    )  # fmt: skip
    assert added(found.patches("total +=", "a")) == [
        "total += tl.load(tile, mask=(rows[:, None] < m) & (columns[None, :] + step * BK < k), other=0.0)"
    ]


def test_block_pointer_and_wide_offset(tmp_path):
    found = rows(
        tmp_path, "p = tl.make_block_ptr(x, (n, n), (n, 1), (0, 0), (B, B), (1, 0))", "v = tl.load(p)"
    )
    assert added(found.patches("v = tl", "x")) == [
        'v = tl.load(p, boundary_check=(0, 1), padding_option="zero")'
    ]
    found = triton(
        tmp_path, "x n", "tl.store(x + n * tl.program_id(0), 1)", grid=2048, x=Array(2**32), n=2**21
    )
    assert added(found.patches("tl.store", "x", "index-overflow")) == [
        "tl.store(x + n * tl.program_id(0).to(tl.int64), 1)"
    ]


@pytest.mark.parametrize(
    ("atomic", "function", "wanted"),
    [
        ("add", "total", ["y = torch.zeros(7)"]),
        ("max", "total", ['y = torch.empty(7).fill_(float("-inf"))']),
        ("add", "test_total", None),
    ],
)
def test_empty_becomes_zeros(tmp_path, atomic, function, wanted):
    found = rows(tmp_path, f"tl.atomic_{atomic}(y, 1)", host=f"def {function}():\n    y = torch.empty(7)\n")
    assert added(found.patches("tl.atomic", "y", "uninitialized", allocated="y = torch")) == wanted


def test_grid_is_rounded_up(tmp_path):
    host = "def start(x, n):\n    grid = lambda meta: (n // meta['B'],)\n    work[grid](x, n, B=128)\n"
    found = triton(tmp_path, "x n B", "pass", host=host, x=Array(1000), n=1000, B=128)
    assert added(found.patches("def work", "x", "wrong-result", launched="work[grid]")) == [
        "grid = lambda meta: (triton.cdiv(n, meta['B']),)"
    ]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (["b[i] = a[i]"], ["if i >= b.shape[0]:", "return"]),
        (["if i <= a.size:", "    b[i] = a[i]"], ["if i < a.size:"]),
        (
            ["s[t] = a[i]", "cuda.syncthreads()", "s[t] = max(s[t], s[t + 1])"],
            ['s[t] = a[i] if i < a.shape[0] else -float("inf")'],
        ),
    ],
)
def test_numba_guard(tmp_path, lines, wanted):
    body = textwrap.indent(
        "\n".join(["s = cuda.shared.array(128, float32)", "i = cuda.grid(1)", *lines]), "    "
    )
    found = Scene(
        tmp_path,
        f"from numba import cuda\n@cuda.jit\ndef work(a, b):\n{body}\n",
        name="work.py",
        a=Array(1000),
    )
    assert added(found.patches("a[i]", "a")) == wanted


@pytest.mark.parametrize(
    ("module", "lines", "wanted"),
    [
        (
            "import torch",
            ["first()", "with torch.cuda.stream(side):", "    second()"],
            ["side.wait_stream(torch.cuda.current_stream())"],
        ),
        (
            "import torch",
            ["with torch.cuda.stream(side):", "    first()", "second()"],
            ["torch.cuda.current_stream().wait_stream(side)"],
        ),
        (
            "import cupy as cp",
            ["with one:", "    first()", "with self.other:", "    second()"],
            ["self.other.wait_event(one.record())"],
        ),
        ("from numba import cuda", ["first[1, 1, one]()", "second(stream=other)"], ["one.synchronize()"]),
    ],
)
def test_stream_waits_in_python(tmp_path, module, lines, wanted):
    found = Scene(
        tmp_path,
        f"{module}\ndef work():\n" + textwrap.indent("\n".join(lines), "    ") + "\n",
        name="work.py",
    )
    launches = (
        found.launch(n, stack=partial(found.stack, at)) for n, at in enumerate(("first", "second"), 1)
    )
    assert added(found.proposals("stream-order", [Access("write", each) for each in launches])) == wanted


LOCKED = ["while tl.atomic_cas(lock, 0, 1) == 1:", "    pass", "tl.store(x, 1.0)", "tl.store(lock, 0)"]


def test_lock_is_given_back_with_an_atomic(tmp_path):
    found = triton(tmp_path, "x lock", *LOCKED, x=Array(1), lock=Array(1))
    launch = found.launch(1, stack=tuple)
    sides = [Access("write", launch, found.stack(LOCKED[-1])), Access("atomic", launch, found.stack("while"))]
    assert added(found.proposals("race", sides, space="global", reach="grid")) == ["tl.atomic_xchg(lock, 0)"]


def test_lock_starts_free(tmp_path):
    host = "def start():\n    locks = torch.empty(1)\n"
    found = triton(tmp_path, "x lock", *LOCKED, host=host, x=Array(1), lock=Array(1))
    patches = found.patches("while", "lock", "uninitialized", allocated="locks =")
    assert added(patches) == ["locks = torch.zeros(1)"]


def test_mask_takes_the_place_of_a_none(tmp_path):
    found = rows(tmp_path, "tl.store(y + row, 1.0, None)").patches("tl.store", "y")
    assert added(found) == ["tl.store(y + row, 1.0, at < n)"]


@pytest.mark.parametrize(
    ("launches", "length", "is_patched"), [(1, 700, True), (2, 700, False), (1, 800, False)]
)
def test_kernel_that_is_given_no_length(tmp_path, launches, length, is_patched):
    host = "def start(a, b):\n" + "    work[(6,)](a, b, B=128)\n" * launches
    lines = ["i = tl.program_id(0) * B + tl.arange(0, B)", "v = tl.load(x + i)", "tl.store(y + i, v * v)"]
    found = triton(tmp_path, "x y B", *lines, host=host, grid=6, x=Array(700), y=Array(length), B=128)
    wanted = [
        "def work(x, y, n_elements, B: tl.constexpr):",
        "v = tl.load(x + i, mask=i < n_elements)",
        "tl.store(y + i, v * v, mask=i < n_elements)",
        "work[(6,)](a, b, b.numel(), B=128)",
    ]
    assert added(found.patches("v = tl", "x", launched="work[")) == (wanted if is_patched else None)
