"""Which of a check's numbers are data, and what is said of a guess and of a tolerance."""

import re
from pathlib import Path

import pytest
from scripted import Check, Race, World

from kbisect.engine.diagnose.operands import compared, error_of, may_be_a_verdict
from kbisect.model import Basis, Cause, Diagnosis, Failure, Finding, Report, Rounding, Test
from kbisect.report.diagnoses import told
from kbisect.report.terminal import print_reports


def failure(expression, shows_all=True, **values):
    return Failure("check", "", expression=expression, values=values, shows_all_operands=shows_all)


@pytest.mark.parametrize(
    ("check", "data"),
    [
        (failure("assert(steps == 5)", steps=4), "steps"),
        (failure("near(boundary, precipitation)", boundary=1.0, precipitation=3.0), "boundary precipitation"),
        (failure("assert(fabs(margin - want) < 1e-4)", margin=0.5, want=2.0), "margin want"),
        (failure("near(got, expected_delta)", got=2.001, expected_delta=2.0), "got expected_delta"),
        (failure("assert(delta < 1e-4)", delta=0.5), "delta"),
        (failure("delta > 1e-4f", False, delta=0.5), "delta"),
        (failure("assert(delta < tol)", delta=0.5, tol=0.25), "delta"),
        (failure("worst > eps", False, worst=0.5, eps=0.25, row=3), "worst row"),
        (failure("assert(gap <= allowed)", gap=0.5, allowed=0.25), "gap"),
        (failure("assert(fabs(a - b) < allowed)", a=1.0, b=3.0, allowed=0.9), "a b"),
        (failure("near(x, y)", a=1e6, b=1.01e6, relTol=1e-4, atol=0.0), "a b"),
        (failure("assert(abs(got - want) <= limit)", got=9, want=3, limit=2), "got want"),
        (failure("near(total(), 3, tol)", False, tol=0.1), ""),
    ],
)
def test_tolerance_is_known_by_its_use_and_its_size(check, data):
    assert list(compared(check)) == data.split()


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (failure("ok", ok=False), True),
        (failure("errors == 0", errors=64), True),
        (failure("correct == size", correct=0, size=64), True),
        (failure("size == 4", size=3), False),
        (failure("total > 0", total=0.0), False),
    ],
)
def test_flag_or_count_may_hide_wrong_data(check, expected):
    assert may_be_a_verdict(check) is expected


def test_side_whose_partner_cannot_be_read_is_not_the_error():
    assert error_of(failure("assert(fabs(widen(got[i]) - want[i]) < 0.1)", False, **{"want[i]": 7.0})) is None
    assert error_of(failure("assert(gap[i] < 0.1)", **{"gap[i]": 7.0})) == 7


@pytest.mark.parametrize("error", [1e-7, 2.4e-5, 0.0051, 0.9, 37.0])
def test_suggested_tolerance_is_above_the_error_and_within_ten_times_it(error):
    diagnosis = Diagnosis(Cause.ROUNDOFF, Basis.ROUNDING, detail=Rounding(1000 * error, error))
    advice = told(diagnosis, Report(Finding(Test(Path("test"))), "cpu", diagnosis))[1]
    assert error < float(re.search(r"tolerance of (\S+)", advice)[1]) <= 10 * error


@pytest.mark.parametrize(
    ("is_wrong", "races", "words"),
    [
        (True, [], ["guess by elimination", "Ruled out races, divergent barriers,"]),
        (
            True,
            [Race("a", matters=False)],
            ["guess by elimination", "Ruled out divergent", "Not ruled out: races."],
        ),
        (False, [Race("a")], []),
    ],
    ids=["no hazard", "a count cannot clear a race", "proven"],
)
def test_logic_is_said_to_be_a_guess(capsys, is_wrong, races, words):
    reports = World({"test": [Check(("a",), is_wrong=is_wrong)]}, races).investigate()
    print_reports(reports, Path("report.json"), Path.cwd())
    said = " ".join(capsys.readouterr().out.split())
    assert [each for each in words if each in said] == words
    assert ("guess" in said, "Ruled out" in said) == (is_wrong, is_wrong)
