"""Worlds that tempt the engine into a wrong answer, a crash or a long search."""

from dataclasses import dataclass, field, replace

import pytest
from scripted import DIVERGENT, Check, Race, ScriptedHarness, World, added, answer
from test_seeing_device import one_test

from kbisect.model import Cause
from kbisect.support.errors import CannotRun, Obstacle

HIDES = "sleep();"


@dataclass(frozen=True)
class TimedRace(Race):
    """The line HIDES, in any kernel, keeps it from mattering. It is a hazard all the same."""

    matters: bool = field(default=True, compare=False)


class TimedWorld(World):
    def live(self, instance, text=None):
        is_hidden = HIDES.encode() in (text or self.installed)
        races = super().live(instance, text)
        return [
            replace(each, matters=False) if is_hidden and type(each) is TimedRace else each for each in races
        ]


def interrupt(monkeypatch, world, error, when):
    """Makes each run raise the error for which `when(test, device, installed text)` holds."""
    run = ScriptedHarness.run

    def interrupted(self, test, conditions, context):
        if when(test, context.device, world.installed.decode()):
            raise error
        return run(self, test, conditions, context)

    monkeypatch.setattr(ScriptedHarness, "run", interrupted)


def test_diff_that_only_hides_the_race_is_no_fix():
    world = TimedWorld({"test": [Check(("a", "b"))]}, [TimedRace("a")], diffs={"mine.diff": {"b": HIDES}})
    [report] = world.investigate()
    assert (report.trials[0].outcome, added(report.fix)) == ("still-hazardous", ["cure();"])


def test_minimiser_keeps_the_hunk_that_cures_and_not_the_one_that_hides():
    diffs = {"mine.diff": {"b": HIDES, "a": "cure();"}}
    [report] = TimedWorld({"test": [Check(("b", "a"))]}, [TimedRace("a")], diffs=diffs).investigate()
    assert "cure();" in added(report.fix)


def test_diff_that_hides_the_first_of_two_failures_is_no_part_of_a_fix():
    tests = {"test": [Check(("a", "c")), Check(("b",))]}
    races = [TimedRace("a"), Race("b", "second();")]
    [report] = TimedWorld(tests, races, diffs={"mine.diff": {"c": HIDES}}).investigate()
    assert "cure();" in added(report.fix)


def test_patch_for_another_test_that_hides_the_race_is_no_fix():
    tests = {"one": [Check(("b",))], "other": [Check(("a",))]}
    _, other = TimedWorld(tests, [Race("b", HIDES), TimedRace("a")]).investigate()
    assert "cure();" in added(other.fix)


def test_instance_that_the_screen_sees_racing_bars_the_cards_fix():
    races = [Race("sum<32>", wrong_in=()), Race("sum<64>", "wide();", matters=False, shows_in_source=False)]
    world = one_test("sum<32> sum<64>", races=races, proposals={"sum": ["cure();"]})
    [report] = world.investigate(on_a_card=True, screen=True)
    assert report.verdict != "fixed"


def test_instance_that_the_sanitizer_would_see_in_another_test_bars_the_fix():
    tests = {"one": [Check(("sum<32>",))], "other": [Check(("sum<64>",))]}
    races = [Race("sum<32>"), Race("sum<64>", "wide();", matters=False, shows_in_source=False)]
    report, _ = World(tests, races, {"sum": ["cure();"]}, has_sanitizer=True).investigate(on_a_card=True)
    assert report.verdict != "fixed"


def test_kernel_whose_patch_stopped_the_failure_on_the_card_is_named():
    races = [Race("a", chance=0), Race("b", "second();", wrong_in=())]
    [report] = one_test("a b", races=races).investigate(on_a_card=True, screen=True)
    assert "b" in answer(report)[2]


def test_harmless_race_that_the_screen_patched_is_not_given_as_the_cause():
    races = [Race("decoy", "needless();", matters=False), Race("a", wrong_in=())]
    [report] = one_test("decoy a", races=races).investigate(on_a_card=True, screen=True)
    assert report.verdict != "fixed" or answer(report)[2][0] == "a" or report.cause == Cause.UNKNOWN


def test_kernel_that_was_patched_for_another_test_is_not_given_as_the_cause():
    tests = {"one": [Check(("a<1>",))], "other": [Check(("a<2>", "b"))]}
    races = [Race("a<1>"), Race("a<2>", matters=False), Race("b", "second();")]
    _, other = World(tests, races).investigate(on_a_card=True)
    assert answer(other)[2][0] == "b"


def test_job_that_is_killed_while_a_patch_is_trimmed_costs_no_report(monkeypatch):
    world = one_test("decoy a", races=[Race("decoy", "needless();", matters=False), Race("a")])
    killed = Obstacle(Cause.OOM, "Slurm killed the job.", "Raise --mem.")
    interrupt(monkeypatch, world, killed, lambda _, __, text: "cure" in text and "needless" not in text)
    [report] = world.investigate(on_a_card=True)
    assert report.failure and report.trials


@pytest.mark.parametrize("races", [[], [Race("b", "second();")]], ids=["confirming", "resuming"])
def test_test_that_cannot_run_with_the_patch_costs_the_suite_no_report(monkeypatch, races):
    world = World({"one": [Check(("a",))], "other": [Check(("b",))]}, [Race("a"), *races])
    slow = CannotRun("it is too slow")
    interrupt(monkeypatch, world, slow, lambda test, _, text: test.name == "other" and "cure" in text)
    one, _ = world.investigate()
    assert answer(one)[1:] == ("race", ["a"])


def test_wrong_answer_behind_races_with_several_cures_ends_the_search_soon():
    kernels = "abcd"
    proposals = dict.fromkeys(kernels, ("cure();", "cure(); ", "cure();  "))
    check = Check(tuple(kernels), is_wrong=True)
    [report] = one_test(check, races=list(map(Race, kernels)), proposals=proposals).investigate()
    assert len(report.trials) <= 60  # five such kernels take 363


def test_rule_finishes_what_the_users_diff_began_on_a_card():
    races = [Race("a"), Race("a", "second();", matters=False)]
    world = one_test("a", races=races, diffs={"mine.diff": {"a": "cure();"}}, has_sanitizer=True)
    [report] = world.investigate(on_a_card=True)
    assert report.verdict == "fixed"


def test_users_diff_is_tried_on_a_later_failure_that_no_rule_mends():
    races, diffs = [Race("a"), Race("b", "second();")], {"mine.diff": {"b": "second();"}}
    [report] = one_test("a", "b", races=races, proposals={"b": []}, diffs=diffs).investigate()
    assert report.verdict == "fixed"


def test_needless_hunk_in_a_kernel_with_a_harmless_race_does_not_cost_the_fix():
    races, diffs = [Race("a"), Race("b", "other();", matters=False)], {"a": "cure();", "b": "idle();"}
    world = one_test("a b", races=races, proposals={"a": [], "b": []}, diffs={"mine.diff": diffs})
    [report] = world.investigate()
    assert report.verdict == "fixed"


def test_test_that_the_final_patch_mends_is_called_fixed():
    tests = {"one": [Check(("a",))], "other": [Check(("a", "b"))]}
    reports = World(tests, [Race("a")], diffs={"mine.diff": {"a": "cure();", "b": DIVERGENT}}).investigate()
    assert [each.verdict for each in reports] == ["fixed", "fixed"]


def test_instance_that_only_a_passing_test_launches_is_mended_too():
    tests = {"one": [Check(("sum<32>",))], "other": [Check(("sum<64>",))]}
    report, _ = World(tests, [Race("sum<32>"), Race("sum<64>", "wide();", matters=False)]).investigate()
    assert report.verdict == "fixed"
