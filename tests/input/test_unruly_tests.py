"""Tests that print, launch, fork or read without measure."""

import json
import subprocess

import pytest
from support import KBISECT, answer, execute, wait_until
from unruly_runs import line_of, measured, processes_of, refusal, unruly_in

pytestmark = pytest.mark.end_to_end

MEMORY, DISK = 180, 20  # megabytes


def sizes(small, large):
    return pytest.mark.parametrize("amount", [small, pytest.param(large, marks=pytest.mark.slow)])


@sizes(200, 2000)
@pytest.mark.parametrize("way", ["lines", "one-line"])
def test_verdict_in_the_middle_of_a_flood_is_caught(project, way, amount):
    run = measured(project, way, amount)
    assert run.report["failure"]["line"] == line_of("VERDICT")
    assert run.report["failure"]["values"]["got"] == 0
    assert len(json.dumps(run.report)) < 50_000
    assert run.memory < MEMORY and run.disk < DISK


def test_endless_printing_is_no_hang(project):
    unruly_in(project.root)
    done = project.kbisect("run", "--device", "cpu", "--timeout", "0.5", "unruly", "--", "endless")
    assert "still making progress" in refusal(done)


@sizes(60_000, 1_000_000)
def test_guilty_kernel_is_found_among_very_many(project, amount):
    run = measured(project, "launches", amount)
    assert answer(run.report) == ("diagnosed", "race", "seed")
    assert run.report["launch_count"] == amount + 1
    assert run.report["launches"][-1]["number"] == amount + 2
    assert run.memory < MEMORY and run.disk < DISK


@sizes(30_000, 1_000_000)
def test_hazard_in_every_launch_is_told_once(tmp_path, amount):
    few, many = (execute(unruly_in(tmp_path), "racy-launches", str(each)) for each in (2, amount))
    assert "race in racy_pass_on" in few.stderr
    assert (many.returncode, many.stderr) == (1, few.stderr)


def test_standard_input_is_empty_and_never_waited_for(project):
    unruly_in(project.root)
    command = [*KBISECT, "run", "--json", "--device", "cpu", "unruly", "--", "stdin"]
    with subprocess.Popen(
        command, cwd=project.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(b"the test passes if it gets this")
        process.stdin.flush()
        assert json.load(process.stdout)["failure"]["line"] == line_of("CHECK")


def test_child_that_outlives_the_test_is_ended(project):
    program = unruly_in(project.root)
    assert answer(project.run("unruly", "--", "orphan")) == ("diagnosed", "race", "seed")
    wait_until(lambda: not processes_of(program))


@pytest.mark.parametrize("arguments", [("children", "2"), ("children", "45000"), ("forked-late",)])
def test_hazard_in_a_child_is_seen(tmp_path, arguments):
    done = execute(unruly_in(tmp_path), *arguments)
    assert done.returncode == 1
    assert "race in seed" in done.stderr
