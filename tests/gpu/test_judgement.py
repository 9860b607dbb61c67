"""The judgement of test_on_hardware.py, on made-up reports."""

import json

import pytest
from judgement import complaint
from test_cases import CASES

KNOWN = {folder.name: json.loads((folder / "case.json").read_text()) for folder in CASES}
FAULTY = [name for name, case in KNOWN.items() if case["expect"]["verdict"] != "passed"]
RACE, TWINS, STREAM, SOUND = "histogram", "namespace-twins", "audio-mixer", "sensor-summary"
LOGIC, LAUNCH, HOST, MEMORY = "image-thumbnail", "feature-scaling", "point-distances", "heat-rod"
PASSED = {"verdict": "passed", "cause": None, "kernels": []}
UNDIAGNOSED = {"verdict": "undiagnosed", "cause": "unknown", "kernels": []}


def judged(name, is_screened, **changes):
    """The complaint about the right report, with those changes."""
    case = KNOWN[name]
    want = case["expect"]
    kernels = [{"name": want["kernel"], "line": case.get("kernel_line", 1)}] if want["kernel"] else []
    report = {"card": "A card", "verdict": want["verdict"], "cause": want["cause"], "kernels": kernels}
    return complaint(case, report | changes, is_screened)


@pytest.mark.parametrize("is_screened", [True, False])
def test_right_answers_are_accepted(is_screened):
    assert {judged(name, is_screened) for name in KNOWN} == {None}


@pytest.mark.parametrize("answer", [PASSED, UNDIAGNOSED], ids=lambda each: each["verdict"])
def test_every_fault_must_be_named_with_the_screens_help(answer):
    assert FAULTY
    assert [name for name in FAULTY if not judged(name, True, **answer)] == []


@pytest.mark.parametrize("is_screened", [True, False])
@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        (RACE, {"card": None}, "did not run on a card"),
        (RACE, {"cause": "barrier"}, "cause is barrier"),
        (RACE, {"kernels": [{"name": "innocent"}, {"name": "count_levels"}]}, "kernel is innocent"),
        (RACE, {"kernels": []}, "kernel is None"),
        (RACE, {"verdict": "latent", "kernels": [{"name": "innocent"}]}, "kernel is innocent"),
        (TWINS, {"kernels": [{"name": "kernel", "line": 3}]}, "at line 3"),
        (HOST, {"kernels": [{"name": "innocent"}]}, "kernel is innocent"),
        (STREAM, {"kernels": []}, "kernel is None"),
        (LOGIC, {"verdict": "fixed"}, "verdict is fixed"),
        (LOGIC, {"verdict": "latent"}, "verdict is latent"),
        (LOGIC, PASSED, "verdict is passed"),
        (LAUNCH, UNDIAGNOSED, "verdict is undiagnosed"),
        (SOUND, {"verdict": "latent", "cause": "race"}, "verdict is latent"),
        (SOUND, UNDIAGNOSED, "verdict is undiagnosed"),
    ],
)
def test_wrong_answer_is_refused(name, changes, words, is_screened):
    assert words in judged(name, is_screened, **changes)


@pytest.mark.parametrize(
    ("name", "verdict"), [(RACE, "latent"), (RACE, "diagnosed"), (MEMORY, "latent"), (STREAM, "latent")]
)
def test_fault_that_a_card_may_hide_need_only_be_named(name, verdict):
    assert judged(name, True, verdict=verdict) is None


@pytest.mark.parametrize(
    ("name", "changes"),
    [(RACE, PASSED), (LOGIC, UNDIAGNOSED), (STREAM, {"verdict": "diagnosed", "kernels": []})],
)
def test_less_is_asked_of_a_card_alone(name, changes):
    assert judged(name, False, **changes) is None
    assert judged(name, True, **changes)
