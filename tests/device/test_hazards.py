import re

import pytest
from support import TESTS, compile_program, execute

SOURCE = TESTS / "device" / "programs" / "hazards.cu"
KERNELS = re.findall(r"^KERNEL\((\w+)\)", SOURCE.read_text(), re.M)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_program(SOURCE, tmp_path_factory.mktemp("hazards"))


def line_of(text):
    return SOURCE.read_text().partition(text)[0].count("\n") + 1


@pytest.mark.parametrize("schedule", ["ascending", "descending", "random"])
@pytest.mark.parametrize("kernel", [name for name in KERNELS if not name.startswith(("note", "unsupported"))])
def test_kernel_has_exactly_the_hazard_in_its_name(program, kernel, schedule):
    done, cause = execute(program, kernel, options=["--schedule", schedule]), kernel.partition("_")[0]
    want = set() if cause == "sound" else {(cause, kernel)}
    assert set(re.findall(r"^kbisect: (\w+) in (\w+)", done.stderr, re.M)) == want
    assert done.returncode == len(want)


def test_race_names_both_threads_and_both_lines(program):
    first = line_of("KERNEL(race_between_warps)")
    assert (
        f"thread 0 of block 0 at hazards.cu:{first + 4} reads and thread 32 of block 0 at "
        f"hazards.cu:{first + 2} writes byte 128 of shared `box`"
        in execute(program, "race_between_warps").stderr
    )


@pytest.mark.parametrize(
    ("kernel", "slot", "usual", "swapped"),
    [("race_between_blocks", 1, "2", "1"), ("race_between_warps", 0, None, "32")],
)
def test_swap_runs_the_reported_pair_the_other_way_round(program, kernel, slot, usual, swapped):
    first = execute(program, kernel)
    assert first.stdout.split()[slot] != swapped
    assert usual in (None, first.stdout.split()[slot])
    outcomes = [
        execute(program, kernel, options=["--schedule", swap]).stdout.split()[slot]
        for swap in re.findall(r"swap:\S+", first.stderr)
    ]
    assert swapped in outcomes


def test_same_seed_gives_the_same_result(program):
    def output(seed):
        return execute(program, "race_in_warp", options=["--schedule", "random", "--seed", seed]).stdout

    assert output("1") == output("1") != output("2")


def test_lockstep_hides_a_race_within_a_warp_but_still_reports_it(program):
    done = execute(program, "race_in_warp", options=["--schedule", "lockstep"])
    assert done.stdout.split()[:4] == ["1", "0", "3", "2"]
    assert done.returncode == 1


def test_result_is_the_same_without_checks(program):
    assert (
        execute(program, "sound_long_loop", options=["--check", "none"]).stdout
        == execute(program, "sound_long_loop", options=["--schedule", "random"]).stdout
    )


def test_birth_of_a_nan_is_a_note_with_its_operands(program):
    done = execute(program, "note_nan", options=["--notes"])
    assert done.returncode == 0
    assert f"makes a NaN at hazards.cu:{line_of('KERNEL(note_nan)')}: sqrt.rn.f32(-2.5)" in done.stderr


@pytest.mark.parametrize(
    ("name", "what", "where"),
    [
        ("unsupported", "pmevent", "pmevent"),
        ("unsupported_call", "cudaIpcCloseMemHandle", "cudaIpcCloseMemHandle"),
    ],
)
def test_what_is_unsupported_stops_the_run_by_name_and_line(program, name, what, where):
    done = execute(program, name)
    assert done.returncode == 125
    assert what in done.stderr
    assert f"hazards.cu:{line_of(where)}" in done.stderr


def test_status_is_the_programs_own(program):
    assert execute(program, "status").returncode == 7


def test_signal_that_ends_the_program_is_named(program):
    done = execute(program, "signal")
    assert (done.returncode, "ended by a signal: Aborted" in done.stderr) == (134, True)
