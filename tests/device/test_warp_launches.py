"""A launch that runs as warps hides nothing, from its own report or from the work that follows it."""

import re
import sys

import pytest
from support import TESTS, compile_program, execute

pytestmark = pytest.mark.end_to_end

PROGRAMS = TESTS / "device" / "programs"
WAYS = re.compile(r"^kbisect: \S+ ran as (\w+).*\n", re.M)
TILE = """\
.version 7.8
.target sm_80
.address_size 64
.global .u32 out[64];
.visible .entry partial_sums() {
.reg .b32 value; .reg .b64 at, base; .shared .u32 sum;
mov.u32 value, %tid.x; mov.u64 base, out; mad.wide.u32 at, value, 4, base;
div.u32 value, value, DIVISOR; st.shared.u32 [sum], value;
bar.sync 0;
ld.shared.u32 value, [sum]; st.global.u32 [at], value; ret;
}
// kbisect tiled
"""
LAUNCH_TILE = """
import sys
from ctypes import CDLL, byref, c_void_p
driver, context, module, kernel = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_void_p()
errors = [
    driver.cuInit(0),
    driver.cuDevicePrimaryCtxRetain(byref(context), 0),
    driver.cuCtxSetCurrent(context),
    driver.cuModuleLoad(byref(module), sys.argv[1].encode()),
    driver.cuModuleGetFunction(byref(kernel), module, b"partial_sums"),
    driver.cuLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, None, None, None),
    driver.cuCtxSynchronize(),
]
print(errors if any(errors) else "right")
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_program(PROGRAMS / "warps.cu", tmp_path_factory.mktemp("warps"))


def by_both(monkeypatch, *command, options=()):
    """What both executors say alike, and how each launch ran by default."""
    monkeypatch.setenv("KBISECT_EXECUTOR", "scalar")
    reference = execute(*command, options=options)
    monkeypatch.setenv("KBISECT_EXECUTOR", "tell")
    done = execute(*command, options=options)
    assert done.stdout == reference.stdout == "right\n"
    assert WAYS.sub("", done.stderr) == reference.stderr
    return reference.stderr, WAYS.findall(done.stderr)


@pytest.mark.parametrize(
    ("choice", "hazard", "ways"),
    [
        ("late_stream", "stream in copy", ["warps", "threads"]),
        ("late_copy", "stream in fill", ["warps"]),
        ("late_overwrite", "stream in copy", ["warps", "warps", "threads"]),
        ("gaps", "uninitialized in increment", ["warps", "warps", "warps", "threads"]),
        ("lock_step", "race in warp_synchronous", ["warps", "threads"]),
        ("undone", "race in increment_and_race", ["warps", "threads"]),
    ],
)
def test_hazard_is_the_same_as_by_the_scalar_executor(program, monkeypatch, choice, hazard, ways):
    report, seen = by_both(monkeypatch, program, choice)
    assert f"kbisect: {hazard}" in report
    assert seen == ways


@pytest.mark.parametrize("choice", ["lock_step", "undone"])
def test_race_goes_to_the_scalar_executor_without_checks_too(program, monkeypatch, choice):
    assert by_both(monkeypatch, program, choice, options=["--check", "none"]) == ("", ["warps", "threads"])


@pytest.mark.parametrize("choice", ["interleaved", "in_place", "fork"])
def test_sound_launches_stay_warps(program, monkeypatch, choice):
    report, ways = by_both(monkeypatch, program, choice)
    assert (report, set(ways)) == ("", {"warps"})


@pytest.mark.parametrize(("divisor", "way"), [(64, "warps"), (40, "threads")])
def test_threads_of_a_tile_may_all_store_one_value(tmp_path, monkeypatch, divisor, way):
    (ptx := tmp_path / "tile.ptx").write_text(TILE.replace("DIVISOR", str(divisor)))
    assert by_both(monkeypatch, sys.executable, "-c", LAUNCH_TILE, ptx) == ("", [way])


def test_tensor_cores_run_in_both_executors(tmp_path, monkeypatch):
    report, ways = by_both(monkeypatch, compile_program(PROGRAMS / "matrices.cu", tmp_path))
    assert (report, set(ways)) == ("", {"warps"})
