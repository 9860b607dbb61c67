"""What the Triton rules propose, on texts in memory. Triton itself is not needed."""

import textwrap

import pytest
from test_rules import in_memory, numba, race, stacks_in, triton

from kbisect.repair.library import Library

WAIT = "tl.debug_barrier()"
HELPER = "@triton.jit\ndef swap(p, v):\n    tl.store(p, v)\n    return tl.load(p + 1)\n\n"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("empty"))


@pytest.fixture
def patches(library, tmp_path):
    def proposed(text, hazard):
        file = tmp_path / "work.py"
        found = library.candidates(hazard(stacks_in(file, text)), [], in_memory(tmp_path, {file.name: text}))
        assert not library.failures
        return [each.files[file].decode() for each in found]

    return proposed


def lost_update(load="tl.load", reach="grid"):
    return race("tl.store", load, reach)


UPDATES = {
    "through variables": (
        "p = x + i\nold = tl.load(p, mask=m, other=0.0)\nnew = old + v * 2\ntl.store(i + x, new, mask=m)",
        "p = x + i\ntl.atomic_add(i + x, v * 2, mask=m)",
    ),
    "into the sum": ("v += tl.load(x + i)\nv -= n\ntl.store(x + i, v)", "tl.atomic_add(x + i, v - n)"),
    "difference": ("tl.store(x, tl.load(x) - (v + n))", "tl.atomic_add(x, -(v + n))"),
    "with casts": (
        "old = tl.load(x + i).to(tl.float32)\ntl.store(x + i, (old + v).to(x.dtype.element_ty))",
        "tl.atomic_add(x + i, v)",
    ),
    "with keywords and hints": (
        'tl.store(x, value=v | tl.load(x), mask=m, cache_modifier=".cg")',
        "tl.atomic_or(x, v, mask=m)",
    ),
    "with a narrower mask": (
        "old = tl.load(x + i, m)\ntl.store(x + i, old ^ v, (i < n) & m)",
        "tl.atomic_xor(x + i, v, (i < n) & m)",
    ),
    "in a branch": (
        "old = tl.load(x)\nif n > 0:\n    tl.store(x, old & v)",
        "if n > 0:\n    tl.atomic_and(x, v)",
    ),
    "in a loop": (
        "for k in range(n):\n    old = tl.load(x)\n    tl.store(x, old + k)\n    x += 1",
        "for k in range(n):\n    tl.atomic_add(x, k)\n    x += 1",
    ),
    "on the line of its if": ("if n: tl.store(x, tl.load(x) + v)", "if n: tl.atomic_add(x, v)"),
    "maximum": ("tl.store(x, tl.maximum(tl.max(v), tl.load(x)))", "tl.atomic_max(x, tl.max(v))"),
    "minimum by where": ("old = tl.load(x)\ntl.store(x, tl.where(old > v, v, old))", "tl.atomic_min(x, v)"),
    "maximum by if": ("old = tl.load(x)\nif v > old:\n    tl.store(x, v)", "tl.atomic_max(x, v)"),
    "minimum by if": ("if v < tl.load(x):\n    tl.store(x, v)", "tl.atomic_min(x, v)"),
    "maximum by mask": (
        "old = tl.load(x + i, mask=m)\ntl.store(x + i, v, mask=m & (old < v))",
        "tl.atomic_max(x + i, v, mask=m)",
    ),
    "accumulator": (
        "acc = tl.load(x + i)\nfor k in range(n):\n    acc = tl.dot(v, v, acc)\ntl.store(x + i, acc)",
        "acc = tl.zeros((x + i).shape, (x + i).dtype.element_ty)\n"
        "for k in range(n):\n    acc = tl.dot(v, v, acc)\ntl.atomic_add(x + i, acc)",
    ),
    "running maximum": (
        "top = tl.load(x)\nfor k in range(n):\n    top = tl.maximum(top, k)\ntl.store(x, top)",
        "top = tl.atomic_add(x, 0)\nfor k in range(n):\n    top = tl.maximum(top, k)\ntl.atomic_max(x, top)",
    ),
    "term that changes on the way": (
        "new = tl.load(x) + v\nv = v * 2\ntl.store(x, new)",
        "new = tl.zeros(x.shape, x.dtype.element_ty) + v\nv = v * 2\ntl.atomic_add(x, new)",
    ),
    "ticket": (
        "slot = tl.load(x)\ntl.store(x, slot + n)\nuse(y + slot)",
        "slot = tl.atomic_add(x, n)\nuse(y + slot)",
    ),
    "ticket that is used first": (
        "slot = tl.load(x)\nuse(y + slot)\ntl.store(x, slot + n)",
        "slot = tl.atomic_add(x, n)\nuse(y + slot)",
    ),
    "comments": (
        "# so far\nold = tl.load(x)  # of all\n# ours\ntl.store(\n    x,  # here\n    old + v,\n)  # done",
        "# so far\n# of all\n# ours\ntl.atomic_add(\n    x,  # here\n    v,\n)  # done",
    ),
}
NO_UPDATES = {
    "another address": "tl.store(x + i, tl.load(x + i + 1) + v)",
    "pointer that moves": "old = tl.load(x)\nx += 1\ntl.store(x, old + v)",
    "pointer that may move": "old = tl.load(x + 1)\nif n:\n    x += 1\ntl.store(x, old + v)",
    "decay": "tl.store(x, tl.load(x) * 0.9 + v)",
    "old value taken away": "tl.store(x, v - tl.load(x))",
    "old value twice": "old = tl.load(x)\nnew = old + v\ntl.store(x, new + old)",
    "old value in the term": "old = tl.load(x)\nstep = (v - old) / n\ntl.store(x, old + step)",
    "two operators": "tl.store(x, tl.maximum(tl.load(x) + v, 0))",
    "masked load alone": "tl.store(x + i, tl.load(x + i, mask=m, other=0) + v)",
    "narrowing cast": "tl.store(x, tl.load(x).to(tl.int8) + v)",
    "new value used": "new = tl.load(x) + v\ntl.store(x, new)\nuse(new)",
    "limit": "old = tl.load(x)\nif old < n:\n    tl.store(x, old + 1)",
    "limit in the mask": "old = tl.load(x)\ntl.store(x, old + 1, mask=old < n)",
    "load for some": "if n:\n    v += tl.load(x)\ntl.store(x, v)",
    "one load for many stores": "old = tl.load(x)\nfor k in range(n):\n    tl.store(x, old + k)",
    "sum that outlives the turn": "for k in range(n):\n    v += tl.load(x)\n    tl.store(x, v)",
    "overwritten in a branch": "old = tl.load(x)\nif n:\n    old = v\ntl.store(x, old + v)",
    "helper between": "old = tl.load(x)\nclear(x)\ntl.store(x, old + v)",
    "maximum with its place": "old = tl.load(x)\nif v > old:\n    tl.store(x, v)\n    note(y, n)",
    "block pointer": "tl.store(x, tl.load(x, boundary_check=(0,)) + v, boundary_check=(0,))",
}


@pytest.mark.parametrize("name", UPDATES)
def test_update_becomes_an_atomic(patches, name):
    old, new = (triton(f"{each}\n") for each in UPDATES[name])
    assert patches(old, lost_update()) == [new]


@pytest.mark.parametrize("name", NO_UPDATES)
def test_what_is_no_plain_update_gets_no_patch_between_programs(patches, name):
    assert patches(triton(f"{NO_UPDATES[name]}\n"), lost_update()) == []


def test_partial_result_is_not_made_atomic(patches):
    text = triton("tl.store(x, tl.sum(tl.load(y + i)))\n")
    assert patches(text, race("tl.store", reach="grid", actions=("write", "write"))) == []


def test_updates_that_meet_are_made_atomic_together_if_they_commute(patches):
    body = "tl.store(x + n, tl.load(x + n) + v)\ntl.store(x + 1, tl.load(x + 1) {} v)\n"
    hazard = race("store(x + n", "store(x + 1", "grid")
    assert patches(triton(body.format("-")), hazard) == [
        triton("tl.atomic_add(x + n, v)\ntl.atomic_add(x + 1, -v)\n")
    ]
    assert patches(triton(body.format("|")), hazard) == []


def test_histogram_of_one_program_gets_no_barrier(patches):
    body = "p = x + tl.load(y + i)\n{}\n"
    text = triton(body.format("tl.store(p, tl.load(p) + 1)"))
    hazard = race("tl.store", actions=("write", "write"))
    assert patches(text, hazard) == [triton(body.format("tl.atomic_add(p, 1)"))]


def test_step_of_a_scan_gets_barriers_and_no_atomic(patches):
    def loop(*lines):
        return triton("for k in range(n):\n" + textwrap.indent("\n".join(lines), "    ") + "\n")

    value = "tl.load(x + i) + tl.load(x + i - k, mask=m)"
    whole, halves = f"tl.store(x + i, {value})", (f"updated = {value}", WAIT, "tl.store(x + i, updated)")
    assert patches(loop(whole), race("tl.store")) == [loop(*halves), loop(whole, WAIT), loop(*halves, WAIT)]


def test_loop_with_a_barrier_between_gets_one_at_its_end(patches):
    body = f"while n:\n    tl.store(x + i, v)\n    {WAIT}\n    v = tl.load(x + i + 1)\n"
    assert patches(triton(body), race("tl.store", "tl.load")) == [triton(f"{body}    {WAIT}\n")]


def test_helper_is_mended_before_its_caller(patches):
    body = "a = swap(x + i, v)\nb = swap(x + i, a)\n"
    found = patches(triton(body, HELPER), race("tl.store <- b =", "tl.load <- a ="))
    between, first = (HELPER.replace(each, f"{WAIT}\n    {each}") for each in ("return", "tl.store"))
    both = between.replace("tl.store", f"{WAIT}\n    tl.store")
    in_the_caller = triton(body.replace("b =", f"{WAIT}\nb ="), HELPER)
    assert found == [*(triton(body, each) for each in (between, first, both)), in_the_caller]


@pytest.mark.parametrize(
    ("imports", "jit", "language"),
    [
        ("import triton", "triton.jit", "triton.language"),
        ("from triton import jit, language as L", "jit(debug=True)", "L"),
        ("import triton as tr", "tr.jit", "tr.language"),
        ("from .compat import tl, triton", "triton.jit", "tl"),
    ],
)
def test_names_tabs_and_line_ends_are_the_files_own(patches, imports, jit, language):
    def text(*lines):
        body = (f"\t\t{each.replace('tl.', f'{language}.')}" for each in lines)
        return "\r\n".join([imports, f"@{jit}", "def work(x, v):", "\tif v:", *body, ""])

    load, store = "old = tl.load(x)  # é", ("tl.store(", "\tx, old + v)")
    assert patches(text(load, *store), race(".store", ".load")) == [
        text("# é", "tl.atomic_add(", "\tx, v)"),
        text(load, WAIT, *store),
    ]


def test_rules_keep_to_their_own_language(patches):
    [in_numba] = patches(numba("box[t] = x[t]\nx[t] = box[43 - t]\n"), race("box[t] =", "43"))
    [in_triton] = patches(triton("tl.store(x + i, v)\nv = tl.load(x + n)\n"), race("tl.store", "tl.load"))
    assert ("syncthreads" in in_numba, "debug_barrier" in in_triton) == (True, True)
