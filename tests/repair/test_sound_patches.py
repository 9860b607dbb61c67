"""What the built-in rules may and may not propose, on texts in memory: a faulty one beside a sound one."""

import re

import pytest
from test_rules import FILL, TOP, at_barrier, in_memory, kernel, numba, race, rivals, stacks_in

from kbisect.code.source import Source
from kbisect.repair.library import Library, mend_within


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("empty"))


@pytest.fixture
def patches(library, tmp_path):
    """Each in the order of trying, with its white space made single."""

    def proposed(text, hazard, name="work.cu"):
        file = tmp_path / name
        candidates = library.candidates(hazard(stacks_in(file, text)), [], in_memory(tmp_path, {name: text}))
        assert not library.failures
        return [flat(each.files[file].decode()) for each in candidates]

    return proposed


@pytest.fixture
def scan(library, tmp_path):
    """The rules that see something, and the text with their patch."""

    def scanned(text):
        (file := tmp_path / "work.cu").write_text(text)
        found = list(library.sightings([Source(file, text.encode())]))
        mended, _ = mend_within(tmp_path, (sighting for _, sighting in found))
        return [each.patch for each, _ in found], flat(mended[file].decode() if mended else text)

    return scanned


def flat(text):
    return " ".join(text.replace("\\\n", " ").split())


# Masks

MEMBERS = "  unsigned m = __ballot_sync(~0u, in[t]);\n"


@pytest.mark.parametrize("vote", ["all", "any", "ballot", "match_any", "reduce_add"])
def test_computed_mask_of_a_vote_is_never_widened(patches, vote):
    found = patches(
        kernel(f"{MEMBERS}  int x = __{vote}_sync(m, out[t]);\n"), at_barrier("int x", "outside-mask")
    )
    assert f"((m >> threadIdx.x % 32) & 1 ? __{vote}_sync(m, out[t]) : 0)" in found[0]
    assert all("& m)" in each for each in found[1:])


def test_computed_mask_of_a_shuffle_may_be_widened(patches):
    found = patches(
        kernel(f"{MEMBERS}  int x = __shfl_sync(m, t, 0);\n"), at_barrier("int x", "outside-mask")
    )
    assert "__shfl_sync(0xffffffffu, t, 0)" in found[0]


def test_constant_mask_of_a_vote_is_widened_only_after_it_was_kept(patches):
    found = patches(kernel("  int x = __ballot_sync(0xffff, t);\n"), at_barrier("int x", "outside-mask"))
    assert ["__ballot_sync(0xffffffffu, t);" in each for each in found[:3]] == [False, False, True]


def test_groups_of_a_vote_stay_apart_when_absent_lanes_are_dropped(patches):
    text = kernel("  unsigned m = 0xffffu << (t & 16);\n  if (in[t]) out[t] = __reduce_add_sync(m, 1);\n")
    masks = [
        re.search(r"add_sync\((.*), 1", each)[1]
        for each in patches(text, at_barrier("out[t]", "missing-lanes"))
    ]
    assert masks == ["m & lanes", "m & __activemask()"]


@pytest.mark.parametrize(("condition", "is_voted_on"), [("t < 5", True), ("atomicAdd(out, 1) < 5", False)])
def test_condition_with_an_effect_is_not_asked_twice(patches, condition, is_voted_on):
    text = kernel(f"  if ({condition}) s[t] = __shfl_sync(~0u, t, 0);\n")
    assert (
        any("lanes" in each for each in patches(text, at_barrier("s[t] =", "missing-lanes"))) == is_voted_on
    )


# Helpers

TOTAL = """__device__ int total(int v) {
  __shared__ int part[2];
  part[threadIdx.x / 32] = v;
  __syncthreads();
  %s
}"""
TWICE = "  int a = total(1);\n  int b = total(2);\n"


@pytest.mark.parametrize(
    ("end", "mended"),
    [
        ("int sum = part[0] + part[1];\n  return sum;", "part[1]; __syncthreads(); return sum;"),
        ("return part[0] + part[1];", "part[2]; __syncthreads(); part[threadIdx"),
        ("if (threadIdx.x == 0) v = part[0];\n  return v;", "v = part[0]; __syncthreads(); return v;"),
    ],
)
@pytest.mark.parametrize(
    ("calls", "first", "second"),
    [
        (TWICE, "int a", "int b"),
        ("  for (int i = 0; i < 2; i++) {\n    out[i] = total(i);\n  }\n", "out[i]", "out[i]"),
        ("  out[t] = total(1) + total(2);\n", "out[t]", "out[t]"),
    ],
)
def test_helper_is_mended_before_its_caller(patches, end, mended, calls, first, second):
    hazard = race(f"part[0] <- {first}", f"part[threadIdx <- {second}", actions=("read", "write"))
    best = patches(kernel(calls, TOTAL % end), hazard)[0]
    assert mended in best and flat(calls) in best


def test_macro_is_mended_before_its_caller(patches):
    macro = (
        "#define SUM(v) do { \\\n  s[t] = v; \\\n  __syncthreads(); \\\n  v = s[0] + s[1]; \\\n} while (0)"
    )
    best = patches(kernel("  SUM(a);\n  SUM(b);\n", macro), race("SUM(a", "SUM(b"))[0]
    assert "s[1]; __syncthreads(); } while" in best and "SUM(a); SUM(b);" in best


@pytest.mark.parametrize(("guard", "is_in_helper"), [("blockIdx.x < 32", True), ("threadIdx.x < 32", False)])
def test_helper_gets_no_block_barrier_if_any_caller_takes_only_some_threads_there(
    patches, guard, is_in_helper
):
    helper = "__device__ void fold(int* s, int t, int k) {\n  if (t < k) s[t] += s[t + k];\n}\n"
    other = f"__global__ void other(int* s) {{\n  if ({guard}) fold(s, threadIdx.x, 16);\n}}"
    text = kernel("  fold(s, t, 64);\n  fold(s, t, 32);\n", helper + other)
    best = patches(text, race("s[t] += <- fold(s, t, 64", "s[t] += <- fold(s, t, 32"))[0]
    assert ("s[t + k]; __syncthreads(); }" in best, "64); __syncthreads();" in best) == (
        is_in_helper,
        not is_in_helper,
    )


# Where a barrier may stand

EXCHANGE = "s[t] = in[t];\nout[t] = s[99 - t];\n"


@pytest.mark.parametrize(
    ("around", "has_patch"),
    [
        ("if (t < 100) {\n%s}\n", True),
        ("if (t < 100) {\nif (in[t]) {\n%s}\n}\n", True),
        ("if (t > 99) {\nidle();\n} else {\n%s}\n", True),
        ("bool on = false;\nif (t < 100) on = true;\nif (on) {\n%s}\n", True),
        ("for (int i = 0; i < n; i++) {\n%s}\n", True),
        ("int i;\nfor (i = t; i < n; i++) idle();\nfor (i = 0; i < n; i++) {\n%s}\n", True),
        ("for (int i = t; i < n; i += 128) {\n__syncthreads();\nidle();\n%s}\n", True),
        ("for (int i = t; i < n; i += 128) {\n%s}\n", False),
        ("if (t < 100) {\nfor (int i = 0; i < n; i++) {\n%s}\n}\n", False),
        ("for (int i = 0; i < n; i++) {\nif (in[t] > i) break;\n%s}\n", False),
        ("switch (t / 32) {\ncase 0:\n%s}\n", False),
    ],
)
def test_block_barrier_is_never_put_under_a_condition_on_the_thread(patches, scan, around, has_patch):
    found = patches(kernel(around % EXCHANGE), race("s[t] =", "out[t]"))
    assert bool(found) == has_patch
    assert not any("move-barrier-out-of-branch" in scan(each)[0] for each in found)


@pytest.mark.parametrize(("test", "count"), [("t < 44", 0), ("cuda.blockIdx.x < 44", 1)])
def test_numba_gets_no_block_barrier_under_a_condition_on_the_thread(patches, test, count):
    text = numba(f"if {test}:\n    box[t] = x[t]\n    x[t] = box[43 - t]\nelse:\n    x[t] = 0\n")
    assert len(patches(text, race("box[t] =", "box[43"), "work.py")) == count


def test_cut_keeps_the_answer_to_a_condition_and_the_variables(patches):
    text = kernel(
        "  if (t < 100) {\n    const float x = in[t];\n    s[t++] = x;\n    out[t] = s[0] + x;\n  }\n"
    )
    assert (
        "float x{}; const bool taken = t < 100; if (taken) { x = in[t]; s[t++] = x; } __syncthreads(); "
        "if (taken) { out[t] = s[0] + x; }"
    ) in patches(text, race("s[t++]", "out[t]"))[0]


@pytest.mark.parametrize(
    ("body", "hazard", "kept"),
    [
        (FILL + "  __syncwarp();\n  out[t] = s[127 - t];\n", race("s[t] =", "out[t]"), 0),
        (FILL + "  __syncwarp();\n  idle();\n  out[t] = s[127 - t];\n", race("s[t] =", "out[t]"), 1),
        *(
            (
                f"  if (t < 32) {{\n    s[t] += s[t + 2];\n    s[t] += s[t + 1];\n  }}\n{end}",
                race("t + 1", reach="warp"),
                kept,
            )
            for end, kept in (("  __syncthreads();\n", 1), ("  idle();\n", 2))
        ),
    ],
)
def test_no_warp_barrier_is_left_beside_a_block_barrier(patches, body, hazard, kept):
    assert patches(kernel(body), hazard)[0].count("__syncwarp") == kept


# The preprocessor


@pytest.mark.parametrize(
    ("body", "mended"),
    [
        ("#if A\nidle();\n#else\ns[t] = 2;\nout[t] = s[9];\n#endif\n", "s[t] = 2; __syncthreads(); out"),
        (
            "#if A\ns[t] = 1;\n#elif B\ns[t] = 2;\n#endif\n#ifdef C\nout[t] = s[9];\n#endif\n",
            "#endif __syncthreads(); #ifdef C",
        ),
        (
            "s[t] = 2;\n#if SAFE\n__syncthreads();\n#endif\nidle();\nout[t] = s[9];\n",
            "idle(); __syncthreads(); out",
        ),
        (
            "#if A\nif (n > 1) {\n#else\nif (n > 2) {\ns[t] = 2;\n#endif\nout[t] = s[9];\n}\n",
            "#endif __syncthreads(); out",
        ),
        (
            "if (t < 9) {\n#if A\ns[t] = 2;\n#endif\nout[t] = s[9];\n}\n",
            "#endif } __syncthreads(); if (t < 9) {",
        ),
        (
            "for (;;) {\ns[t] = 2;\n__syncthreads();\n#if A\nout[t] = s[9];\n#endif\n}\n",
            "#endif __syncthreads(); }",
        ),
    ],
)
def test_race_is_mended_through_the_preprocessors_branches(patches, body, mended):
    assert mended in patches(kernel(body), race("s[t] = 2", "out[t]"))[0]


def test_mask_is_mended_in_that_definition_of_a_macro_which_has_one(patches):
    macro = "#if OLD\n#define DOWN(v) __shfl(v, 1)\n#else\n#define DOWN(v) __shfl_sync(0xff, v, 1)\n#endif"
    assert (
        "_sync(0xffffffffu, v"
        in patches(kernel("  t = DOWN(t);\n", macro), at_barrier("t = DOWN", "outside-mask"))[0]
    )


@pytest.mark.parametrize(("test", "rules"), [("A", ["barrier-after-write"]), ("0", [])])
def test_scan_reads_the_branches_that_may_be_compiled(scan, test, rules):
    assert scan(kernel(f"#if {test}\n{EXCHANGE}#endif\n"))[0] == rules


def test_rule_that_raises_costs_only_its_own_candidates(tmp_path):
    (tmp_path / "patches").mkdir()
    rule = "import kbisect.rules\nCOST = 1\ndef propose(problem): [][0]\ndef scan(source, function): [][0]\n"
    (tmp_path / "patches/mine.py").write_text(rule)
    library, text = Library(tmp_path), kernel(EXCHANGE)
    sources, hazard = (
        in_memory(tmp_path, {"work.cu": text}),
        race("s[t] =", "out[t]")(stacks_in(tmp_path / "work.cu", text)),
    )
    found = [*library.candidates(hazard, [], sources), *library.patterns(sources)]
    assert [each.patch for each in found] == ["barrier-after-write"] * 2
    assert list(library.failures) == ["mine"] and "IndexError" in library.failures["mine"]


# A warp's last steps


@pytest.mark.parametrize(
    ("macros", "use", "waits"),
    [
        ("#define TAIL(a, i) a[i] += a[i ^ 4]; a[i] += a[i ^ 2]; a[i] += a[i ^ 1]", "TAIL(s, t);", 6),
        (
            "#define STEP(k) if (N > (k)) { s[t] = v = v + s[t ^ (k)]; }\n#define TAIL STEP(2) STEP(1)",
            "TAIL",
            2,
        ),
        ("#define STEP(k) s[t] += s[t + k]\n#define TAIL() STEP(1); STEP(2); STEP(4)", "TAIL();", 2),
        ("#define TAIL s[t] = v; v += s[t ^ 2]; s[t] = v; v += s[t ^ 1]", "TAIL;", 4),
    ],
)
def test_steps_from_one_macro_line_are_all_mended_at_once(patches, macros, use, waits):
    best = patches(kernel(f"{TOP}  if (t < 32) {{ {use} }}\n", macros), race(f"{use} }}", reach="warp"))[0]
    assert best.count("__syncwarp") == waits
    assert not re.search(r"[sa]\[[ti]\] \+?= [^;]*[sa]\[", best.partition("__global__")[0])


@pytest.mark.parametrize(
    ("offsets", "end", "is_narrowed"),
    [
        ((4, 2, 1), "if (t == 0) *out = s[t];", True),
        ((1, 2, 4), "if (t == 0) *out = s[t];", False),
        ((4, 2, 1), "out[t] = s[t];", False),
    ],
)
def test_lanes_are_left_out_only_if_nobody_needs_their_results(patches, scan, offsets, end, is_narrowed):
    steps = "".join(f"    s[t] += s[t + {each}];\n" for each in offsets)
    text = kernel(f"  if (t < 32) {{\n{steps}  }}\n  {end}\n")
    assert any("if (t < 2)" in each for each in patches(text, race("t + 2", reach="warp"))) == is_narrowed
    assert ("if (t < 2)" in scan(text)[1]) == is_narrowed


@pytest.mark.parametrize(("start", "barrier"), [(16, "__syncwarp"), (64, "__syncthreads")])
def test_scan_gives_a_loop_that_spans_warps_a_block_barrier(scan, start, barrier):
    loop = f"  for (int k = {start}; k; k /= 2) {{\n    if (t < k) s[t] += s[t + k];\n  }}\n"
    assert f"s[t + k]; {barrier}(); }}" in scan(kernel(loop))[1]


@pytest.mark.parametrize(
    ("call", "is_split"), [("s[t] = f(s[t ^ 1])", True), ("swap(s[t], s[t ^ 1])", False)]
)
def test_element_that_a_call_may_change_is_not_replaced_by_a_copy(patches, call, is_split):
    found = patches(kernel(f"  if (t < n && s[t]) {call};\n"), race(call))
    assert any("theirs" in each for each in found) == is_split


@pytest.mark.parametrize(("target", "count"), [("*out", 1), ("t", 0)])
def test_only_memory_that_threads_share_gets_an_atomic(patches, target, count):
    assert len(patches(kernel(f"  {target} += in[0];\n"), rivals("+= in"))) == count


# Scan


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        ("int x = t;\nif (blockIdx.x) __syncthreads();", "int x = t;\nif (x) __syncthreads();"),
        (
            "__shared__ int last;\nlast = t;\nif (last) __syncthreads();",
            "int last;\nlast = t;\nif (last) __syncthreads();",
        ),
        (
            "int on = 0;\nif (n) on = 1;\nif (on) __syncthreads();",
            "int on = 0;\nif (t) on = 1;\nif (on) __syncthreads();",
        ),
        ("s[t] = 0;\nout[t] = s[k * n + t];", "s[t] = 0;\nout[t] = s[k + t];"),
        (
            "if (t < k) {\ns[2 * t] = 0;\nout[t] = s[t + k];\n}",
            "if (t < n) {\ns[2 * t] = 0;\nout[t] = s[t + k];\n}",
        ),
    ],
)
def test_scan_tells_sound_code_from_its_faulty_twin(scan, sound, faulty):
    assert [len(scan(kernel(f"{each}\n"))[0]) for each in (sound, faulty)] == [0, 1]


def test_fence_of_too_narrow_a_scope_is_replaced(patches):
    text = kernel("  out[2] = 1;\n  __threadfence_block();\n  atomicAdd(out, 1);\n  t = in[2];\n")
    assert "out[2] = 1; __threadfence(); atomicAdd" in patches(text, race("out[2]", "in[2]", "grid"))[0]


@pytest.mark.parametrize(
    ("first", "is_split"), [("out[t] = 0", True), ("fill(s, t)", False), ("s[t] = 0", False)]
)
def test_read_is_not_moved_above_what_may_write_its_array(patches, first, is_split):
    found = patches(kernel(f"  if (t < n) {{\n    {first};\n    s[t] += s[t ^ 1];\n  }}\n"), race("s[t] +="))
    assert any("theirs" in each for each in found) == is_split
