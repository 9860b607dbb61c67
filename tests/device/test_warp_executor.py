"""Holds the warp executor to the scalar one: the same memory and the same hazards, on generated kernels."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from forms import tables_for_all
from random_kernels import FAULTS, INPUT_BYTES, READER, generate, tangle

from kbisect.code.toolkit import find_toolkit
from kbisect.devices.cpu.device import CpuDevice
from kbisect.model import Conditions

QUICK, QUICK_TANGLES = (0, 5, 15, 22), (1, 2)
MANY, MANY_TANGLES = range(4 * len(FAULTS)), range(40)
SCHEDULES = ("ascending", "descending", "random")


class Outcome(NamedTuple):
    status: int
    memory: list[str]
    hazards: list
    refusal: str | None


def comparable(hazard):
    accesses = [replace(each, launch=each.launch.number) for each in hazard.accesses]
    return replace(hazard, accesses=accesses), hazard.address, hazard.facts


def run(case, conditions, executor, cores=None):
    """The outcome, and how each launch of the generated kernel ran."""
    job = {
        "kernels": {"generated": case.ptx, "reader": READER},
        "shapes": case.shapes,
        "input_bytes": INPUT_BYTES,
        "out_bytes": case.out_bytes,
        "has_two_streams": case.has_two_streams,
        "waits": case.fault != "no stream wait",
        "cores": cores,
    }
    with CpuDevice().attend(conditions, find_toolkit()) as session:
        done = subprocess.run(
            [sys.executable, "-S", Path(__file__).with_name("random_worker.py")],
            input=json.dumps(job),
            env=os.environ | session.environment | {"KBISECT_EXECUTOR": executor},
            capture_output=True,
            text=True,
        )
        trace = session.trace()
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (done.stderr, trace.refusal)
    hazards = list(map(comparable, trace.hazards))
    ways = re.findall(r"^kbisect: generated ran as (.*)", done.stderr, re.M)
    return Outcome(done.returncode, done.stdout.splitlines(), hazards, trace.refusal), ways


@cache
def compare(seed, checking, schedule, make=generate):
    case, conditions = make(seed), Conditions(schedule, seed, checking)
    reference, _ = run(case, conditions, "scalar")
    for cores in (1, None):
        outcome, ways = run(case, conditions, "tell", cores)
        assert outcome == reference, (seed, case.fault, checking, schedule, cores, ways)
    return reference, ways


def marked(seeds, quick):
    return [pytest.param(seed, marks=() if seed in quick else pytest.mark.slow) for seed in seeds]


@pytest.mark.parametrize("seed", marked(MANY, QUICK))
def test_a_kernel_as_tables_leaves_the_same_memory_and_hazards(seed):
    case, conditions = generate(seed), Conditions(SCHEDULES[seed % 3], seed, checking=seed % 4 < 3)
    with tables_for_all():
        outcome, _ = run(case, conditions, "scalar")
    assert outcome == run(case, conditions, "scalar")[0]


@pytest.mark.parametrize("seed", marked(MANY, QUICK))
def test_warps_leave_the_memory_and_hazards_that_threads_do(seed):
    case = generate(seed)
    for checking in (True, False):
        for schedule in SCHEDULES:
            outcome, _ = compare(seed, checking, schedule)
            if not case.fault:
                assert (outcome.status, len(outcome.memory)) == (0, len(case.shapes))
                assert not outcome.hazards


@pytest.mark.parametrize("seeds", [QUICK, pytest.param(MANY, marks=pytest.mark.slow)], ids=["quick", "many"])
def test_most_sound_kernels_run_as_warps_and_most_faults_show(seeds):
    """Or the comparison would be of the scalar executor with itself, or of no hazards with none."""
    sound, faulty = ([seed for seed in seeds if seed % 2 == side] for side in (0, 1))
    for checking in (True, False):
        ways = [way for seed in sound for way in compare(seed, checking, "ascending")[1]]
        assert ways.count("warps") > len(ways) / 2, ways
    assert sum(bool(compare(seed, True, "ascending")[0].hazards) for seed in faulty) > 0.8 * len(faulty)


@pytest.mark.parametrize(
    "seeds", [QUICK_TANGLES, pytest.param(MANY_TANGLES, marks=pytest.mark.slow)], ids=["quick", "many"]
)
def test_warps_race_in_just_the_launches_that_threads_do(seeds):
    ways, racy = [], 0
    for seed in seeds:
        compare(seed, False, SCHEDULES[seed % 3], tangle)
        outcome, more = compare(seed, True, "ascending", tangle)
        ways += more
        racy += len({launch for hazard, *_ in outcome.hazards for launch in hazard.launches})
    assert ways.count("warps") > len(ways) / 5
    assert racy > len(ways) / 5
