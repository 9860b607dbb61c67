"""The cause behind a symptom, on the CPU device: programs/origins.cu has the faults."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from support import Project, answer, check_schema

from kbisect.commands.setup import open_engine
from kbisect.engine.investigate import investigate
from kbisect.model import Variant
from kbisect.report.document import dumps, reports_document
from kbisect.report.progress import Progress
from kbisect.support.settings import Settings
from kbisect.workspace.discovery import find_test

pytestmark = pytest.mark.end_to_end

# On sm_75, bfloat16 is rounded by integer instructions.
MAKEFILE = b"origins_test: origins_test.cu\n\tnvcc -g -arch=sm_75 $< -o $@\n"


@pytest.fixture(scope="module")
def diagnosed(tmp_path_factory):
    """One build serves all."""
    source = (Path(__file__).parent / "programs/origins.cu").read_bytes()
    project = Project(tmp_path_factory.mktemp("origins") / "project")
    project.write({"origins_test.cu": source, "Makefile": MAKEFILE}).shell("make")
    test = find_test("origins_test", (), project.root)
    with open_engine([test], Settings(project.root, "cpu"), Progress()) as (engine, _):
        artifact = engine.build(Variant())

        def report(name, repairs=False):
            reports = investigate(engine, artifact, [replace(test, arguments=(name,))], repairs)
            check_schema(document := json.loads(dumps(reports_document(reports, is_suite=False))), "run")
            return document

        yield report


def effects(report):
    return {each["cause"] for each in report["hazards"] if each["is_effect"]}


@pytest.mark.parametrize(
    ("name", "cause", "kernel", "later"),
    [
        ("raced-counter", "race", "enlist", {"uninitialized", "memory"}),
        ("raced-shared-index", "race", "shuffle_slots", {"uninitialized", "memory"}),
        ("raced-upstream", "race", "pick_slots", {"memory"}),
        ("unwritten-index", "uninitialized", "scatter", {"memory"}),
        ("nan-to-index", "nan", "normalise", {"memory"}),
        ("never-launched", "launch", "label", {"uninitialized"}),
        ("slight-race", "race", "top_up", set()),
        ("plain-overrun", "memory", "scatter", set()),
    ],
)
def test_earliest_fault_is_the_cause_and_later_ones_its_effects(diagnosed, name, cause, kernel, later):
    report = diagnosed(name)
    assert (answer(report), effects(report)) == (("diagnosed", cause, kernel), later)
    assert any(each["cause"] == cause and each["blamed"] for each in report["hazards"])


def test_fault_that_outlives_the_patch_for_a_race_is_the_cause(diagnosed):
    report = diagnosed("fault-beside-race", repairs=True)
    assert (answer(report), effects(report)) == (("diagnosed", "memory", "mirror_wide"), set())
    assert "not aligned" in report["summary"]


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("ignored-misalignment", ("diagnosed", "memory", "store_wide")),
        ("ignored-assert", ("diagnosed", "logic", "insist")),
        ("ignored-launch", ("diagnosed", "launch", "insist")),
        ("survived-overrun", ("latent", "memory", "store_wide")),
    ],
)
def test_fault_that_stopped_a_launch_is_not_latent(diagnosed, name, want):
    report = diagnosed(name)
    assert (answer(report), report["failure"]) == (want, None)
    assert ("in this very run" in report["summary"]) != ("another GPU" in report["summary"])


@pytest.mark.parametrize(
    ("name", "cause", "kernel"),
    [
        ("nan-to-count", "nan", "normalise"),
        ("nan-to-no-count", "nan", "normalise"),
        ("nan-to-mismatch", "nan", "normalise"),
        ("nan-handled", "logic", "count_known"),
        ("nan-elsewhere", "logic", "label"),
    ],
)
def test_nan_that_never_reaches_the_host(diagnosed, name, cause, kernel):
    assert answer(diagnosed(name)) == ("diagnosed", cause, kernel)


@pytest.mark.parametrize(
    ("name", "kernel", "precision", "has_tolerance"),
    [
        ("half-sum", "accumulate", "half", True),
        ("half-sum-stalls", "accumulate", "half", False),
        ("bfloat-sum", "accumulate", "bfloat16", False),
        ("half-inputs", "add_halves", "half", True),
    ],
)
def test_roundoff_is_judged_by_the_narrowest_precision(diagnosed, name, kernel, precision, has_tolerance):
    report = diagnosed(name)
    assert answer(report) == ("diagnosed", "roundoff", kernel)
    assert f"to {precision} precision" in report["summary"]
    numbers = re.search(r"error is (\S+)\. .* tolerance of (\S+)", report["advice"])
    assert bool(numbers) == has_tolerance
    assert not numbers or 1 < float(numbers[2]) / float(numbers[1]) <= 10


@pytest.mark.parametrize("name", ["half-sum-short", "bfloat-sum-short", "half-inputs-short"])
def test_narrow_precision_does_not_excuse_terms_that_are_left_out(diagnosed, name):
    report = diagnosed(name)
    assert (report["cause"], report["not_ruled_out"]) == ("logic", [])
    assert "roundoff" in report["ruled_out"]


def test_check_in_a_loop_is_traced_to_the_kernel_of_its_own_turn(project):
    source = """
        #include <cstdio>
        __global__ void sound(int* out) { *out = 4; }
        __global__ void wrong(int* out) { *out = 5; }
        void check(const int* out) {
            int seen;
            cudaMemcpy(&seen, out, 4, cudaMemcpyDeviceToHost);
            if (seen != 4) puts("FAILED"), exit(1);
        }
    """
    main = """
        #include "kernels.cuh"
        int main() {
            for (int turn = 0, *out; turn < 2; turn++) {
                cudaMalloc(&out, 4);
                (turn ? wrong : sound)<<<1, 1>>>(out);
                check(out);
            }
        }
    """
    report = project.with_make({"kernels.cuh": source, "test.cu": main}).run("app_test")
    assert answer(report) == ("diagnosed", "logic", "wrong")
