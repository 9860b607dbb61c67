"""What is left for the user when a card helps, and proves no fix."""

from scripted import Check, Race, added, answer, outcomes
from test_seeing_device import one_test

from kbisect.commands.run import with_patches_saved
from kbisect.model import Tally
from kbisect.report.notes import notes_of


def test_screens_patch_is_not_saved_as_a_fix_if_a_later_check_fails_on_the_card(tmp_path):
    world = one_test("a", Check(("b",), "assert(last)", only_on_a_card=True), races=[Race("a")])
    [report] = with_patches_saved(world.investigate(on_a_card=True, screen=True), tmp_path)
    assert (report.fix, outcomes(report)) == (None, ["fixed", "progressed"])
    assert [each.expression for each in report.later_failures] == ["assert(last)"]
    assert {each.name: each.read_bytes() for each in tmp_path.glob("*.diff")} == {
        "partial-test.diff": report.partial.diff
    }


def test_failure_that_never_comes_again_proves_no_fix(monkeypatch):
    world = one_test("a", races=[Race("a", chance=0.5)])
    draws = iter([0])
    monkeypatch.setattr(world.random, "random", lambda: next(draws, 1))
    [report] = world.investigate(on_a_card=True, runs=3)
    assert (answer(report), report.failure.frame) == (("undiagnosed", "unknown", ["a"]), None)
    assert (report.rates.before, report.rates.confidence) == (Tally(1, 15), None)
    assert (report.fix, outcomes(report), added(report.partial)) == (None, ["inconclusive"], ["cure();"])
    assert "gdb did not catch the failure at a line of the test." in notes_of(report)
