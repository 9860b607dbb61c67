"""Runs side by side give the report that one core gives."""

import threading
from dataclasses import replace

import pytest
from scripted import Check, Race, ScriptedHarness, World, added, answer, outcomes

from kbisect.engine.foresight import Foresight
from kbisect.engine.investigate import investigate
from kbisect.model import Failure, Variant
from kbisect.support.errors import MustRunAlone, TooSlow


def suite():
    tests = {
        "one": [Check(("a", "b")), Check(("c",), "second")],
        "two": [Check(("d",))],
        "ok": [Check(("e",))],
    }
    races = [Race("a", matters=False), Race("b"), Race("c", wrong_in=("random",)), Race("d")]
    return World(tests, races)


def reports_of(world, cores):
    engine = replace(world.engine(), foresight=Foresight(lambda: cores))
    base = engine.build(Variant())
    return [
        (
            answer(each),
            outcomes(each),
            each.fix and (added(each.fix), each.fix.schedules),
            [run.conditions for run in each.finding.runs],
            each.diagnosis and [suspect.evidence[-1] for suspect in each.diagnosis.suspects],
        )
        for each in investigate(engine, base, base.tests)
    ]


def in_company(monkeypatch, method, change):
    """Returns the tests that it is called for."""
    real, calls = getattr(ScriptedHarness, method), []

    def changed(harness, what, conditions, context):
        result = real(harness, what, conditions, context)
        if context.in_company:
            calls.append(what)
        return change(result) if context.in_company else result

    monkeypatch.setattr(ScriptedHarness, method, changed)
    return calls


def raising(error):
    def change(_):
        raise error

    return change


@pytest.mark.parametrize("cores", [2, 8])
def test_the_report_is_that_of_one_core(cores):
    assert reports_of(suite(), cores) == reports_of(suite(), 1)


def test_one_core_makes_no_run_ahead(monkeypatch):
    calls = [in_company(monkeypatch, method, lambda result: result) for method in ("run", "catch")]
    reports_of(suite(), 1)
    assert calls == [[], []]


def test_the_two_experiments_on_a_race_run_at_once_and_only_once(monkeypatch):
    both, alone, together = (
        threading.Barrier(2),
        *(World({"one": [Check(("a",))]}, [Race("a")]) for _ in "12"),
    )
    calls = in_company(monkeypatch, "catch", lambda caught: (both.wait(60), caught)[1])
    assert reports_of(together, 2) == reports_of(alone, 1)
    assert (len(calls), len(together.runs)) == (2, len(alone.runs))


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("run", lambda run: replace(run, failed=True, status=1)),
        ("run", lambda run: replace(run, failed=True, status=None)),
        ("run", raising(MustRunAlone())),
        ("catch", lambda caught: replace(caught, failure=Failure("signal", "killed"))),
        ("catch", raising(TooSlow(None, 1))),
        ("catch", raising(MustRunAlone())),
    ],
)
def test_what_company_does_to_a_run_does_not_count(monkeypatch, method, change):
    expected, calls = reports_of(suite(), 1), in_company(monkeypatch, method, change)
    assert reports_of(suite(), 2) == expected
    assert calls


def test_a_test_that_must_run_alone_is_not_asked_again(monkeypatch):
    calls = in_company(monkeypatch, "run", raising(MustRunAlone()))
    reports_of(World({"one": [Check(("a",)), Check(("b",), "second")]}, [Race("a"), Race("b")]), 8)
    assert 1 <= len(calls) <= 2
