"""A launch that runs as warps hides nothing, from its own report or from the work that follows it."""

import re

import pytest
from support import TESTS, compile_program, execute

pytestmark = pytest.mark.end_to_end

PROGRAMS = TESTS / "device" / "programs"
WAYS = re.compile(r"^kbisect: \S+ ran as (\w+).*\n", re.M)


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


@pytest.mark.parametrize(("value", "way"), [("7", "warps"), ("threadIdx.x / 40", "threads")])
def test_threads_of_a_tile_may_all_store_one_value(tmp_path, monkeypatch, value, way):
    (source := tmp_path / "tile.cu").write_text(f"""
        #include <cstdio>
        __device__ int out[64];
        __global__ void partial_sums() {{
          asm volatile("\\n// kbisect tiled");
          __shared__ volatile int sum;
          sum = {value};
          __syncthreads();
          out[threadIdx.x] = sum;
        }}
        int main() {{ partial_sums<<<1, 64>>>(); puts("right"); }}
    """)
    assert by_both(monkeypatch, compile_program(source, tmp_path)) == ("", [way])


def test_tensor_cores_run_in_both_executors(tmp_path, monkeypatch):
    report, ways = by_both(monkeypatch, compile_program(PROGRAMS / "matrices.cu", tmp_path))
    assert (report, set(ways)) == ("", {"warps"})
