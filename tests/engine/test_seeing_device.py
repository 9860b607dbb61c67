"""The engine on a device that sees hazards and allows experiments."""

from pathlib import Path

import pytest
from scripted import DIVERGENT, UNCOMPILABLE, Check, Race, World, added, answer, outcomes

from kbisect.model import Untried
from kbisect.report.terminal import print_reports


def one_test(*checks, **more):
    return World(
        {"test": [Check(tuple(each.split())) if isinstance(each, str) else each for each in checks]}, **more
    )


def test_sound_test_passes_with_no_rebuild():
    [report] = (world := one_test("a b")).investigate()
    assert (answer(report), world.builds) == (("passed", None, []), [])


def test_race_is_mended_with_one_real_rebuild():
    [report] = (world := one_test("a b c", races=[Race("b")])).investigate()
    assert (answer(report), added(report.fix)) == (("fixed", "race", ["b"]), ["cure();"])
    assert (len(world.builds), report.fix.confirmed_on) == (1, ("cpu",))
    assert report.fix.schedules == ("ascending", "descending", "random")


def test_hazard_that_the_check_does_not_depend_on_is_neither_blamed_nor_patched():
    [report] = one_test("a b c", races=[Race("a"), Race("c", "other();", matters=False)]).investigate()
    assert (answer(report), added(report.fix)) == (("fixed", "race", ["a"]), ["cure();"])
    assert {each.kernel_name: report.is_blamed(each) for each in report.hazards} == {"a": True, "c": False}


def test_kernels_of_one_name_in_two_namespaces_are_two_kernels():
    races = [Race("log::kernel", "other();", matters=False), Race("sum::kernel")]
    [report] = one_test("log::kernel sum::kernel", races=races).investigate()
    assert (answer(report), added(report.fix)) == (("fixed", "race", ["sum::kernel"]), ["cure();"])
    assert [report.is_blamed(each) for each in report.hazards] == [False, True]


def test_equal_checks_in_one_function_are_two_failures():
    [report] = one_test("a", "b", races=[Race("a"), Race("b")]).investigate()
    assert (outcomes(report), answer(report)) == (["progressed", "fixed"], ("fixed", "race", ["a", "b"]))
    assert [each.ordinal for each in (report.failure, *report.later_failures)] == [0, 1]


@pytest.mark.parametrize(
    ("cures", "verdict"), [(["cure();"], "diagnosed"), (["cure();", "wide();"], "fixed")]
)
def test_fix_needs_every_instance_clean(cures, verdict):
    races = [Race("sum<32>"), Race("sum<64>", "wide();", matters=False)]
    [report] = one_test("sum<32>", "sum<64>", races=races, proposals={"sum": cures}).investigate()
    assert report.verdict == verdict
    assert report.diagnosis.suspects[0].kernel.instance == "sum<32>"


@pytest.mark.parametrize("is_wrong", [False, True])
def test_instance_that_only_another_test_launches_bars_the_fix(is_wrong):
    tests = {"one": [Check(("sum<32>",))], "other": [Check(("sum<64>",), is_wrong=is_wrong)]}
    races = [Race("sum<32>"), Race("sum<64>", "wide();", matters=False)]
    report, _ = World(tests, races, {"sum": ["cure();"]}).investigate()
    assert (report.fix, outcomes(report), added(report.partial)) == (None, ["still-hazardous"], ["cure();"])


def test_bad_candidates_are_told_apart_and_left_out():
    proposals = {"a": [UNCOMPILABLE, DIVERGENT, "idle();", "cure();"]}
    [report] = one_test("a", races=[Race("a")], proposals=proposals).investigate()
    assert outcomes(report) == ["build-failed", "broke", "no-change", "fixed"]
    assert added(report.fix) == ["cure();"]


def test_kernel_with_two_races_gets_both_cures():
    [report] = one_test("a", races=[Race("a"), Race("a", "second();")]).investigate()
    assert (report.verdict, sorted(added(report.fix))) == ("fixed", ["cure();", "second();"])


def test_failure_that_needs_another_schedule_is_found_and_judged_by_it():
    [report] = one_test("a", races=[Race("a", wrong_in=("random",))]).investigate()
    assert (report.verdict, report.finding.conditions.schedule) == ("fixed", "random")


def test_race_that_no_schedule_shows_is_latent_and_gets_a_patch():
    [report] = one_test("a", races=[Race("a", wrong_in=())]).investigate()
    assert (answer(report), added(report.fix)) == (("latent", "race", ["a"]), ["cure();"])


def test_wrong_answer_names_the_last_writer_and_gets_no_patch():
    [report] = one_test(Check(("a", "b"), is_wrong=True), races=[Race("a", matters=False)]).investigate()
    assert (answer(report), report.trials) == (("diagnosed", "logic", ["b", "a"]), [])


def test_patch_that_only_uncovers_a_wrong_answer_is_partial():
    [report] = one_test("a", Check(("b",), is_wrong=True), races=[Race("a")]).investigate()
    assert (report.verdict, outcomes(report), added(report.partial)) == (
        "diagnosed",
        ["progressed"],
        ["cure();"],
    )


def test_hazard_with_no_rule_says_that_nothing_was_tried():
    [report] = one_test("a", races=[Race("a")], proposals={"a": []}).investigate()
    assert (report.verdict, report.untried) == ("diagnosed", (Untried.NO_RULE,))


def test_users_diff_comes_first_and_loses_the_hunks_that_are_not_needed():
    diffs = {"idle.diff": {"a": "idle();"}, "mine.diff": {"a": "idle();", "b": "cure();", "c": "idle();"}}
    [report] = one_test("a b c", races=[Race("b")], diffs=diffs).investigate()
    assert [(each.patch, each.outcome) for each in report.trials] == [
        ("idle.diff", "no-change"),
        ("mine.diff", "fixed"),
    ]
    assert added(report.fix) == ["cure();"]


def test_users_diff_that_leaves_a_hazard_is_no_fix():
    races = [Race("a"), Race("a", "second();", matters=False)]
    [report] = one_test(
        "a", races=races, proposals={"a": []}, diffs={"mine.diff": {"a": "cure();"}}
    ).investigate()
    assert (report.fix, outcomes(report)) == (None, ["still-hazardous"])


def test_suite_shares_one_patch():
    tests = {
        "one": [Check(("a",))],
        "same": [Check(("a",))],
        "other": [Check(("b",))],
        "sound": [Check(("c",))],
    }
    reports = (world := World(tests, [Race("a"), Race("b")])).investigate()
    assert [each.verdict for each in reports] == ["fixed", "fixed", "fixed", "passed"]
    assert ({each.fix.diff for each in reports[:3]}, len(world.builds)) == ({reports[0].fix.diff}, 1)
    assert added(reports[0].fix) == ["cure();"] * 2


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"proposals": {"a": []}}, "No rule has a patch"),
        ({"proposals": {"a": []}, "diffs": {"mine.DIFF": {"a": "idle();"}}}, "No rule has a patch"),
        ({"proposals": {"a": ["idle();"]}}, "No patch of kbisect's was right"),
    ],
)
def test_only_tried_patches_are_said_to_be_wrong(capsys, more, words):
    print_reports(one_test("a", races=[Race("a")], **more).investigate(), Path("report.json"), Path.cwd())
    said = " ".join(capsys.readouterr().out.split())
    assert [each for each in ("No rule has a patch", "No patch of kbisect's was right") if each in said] == [
        words
    ]


def test_later_kernel_is_placed_as_in_the_users_file():
    [report] = (world := one_test("a", "b", races=[Race("a"), Race("b")])).investigate()
    lines, second = world.original.decode().split("\n"), report.diagnosis.suspects[1]
    assert lines[second.kernel.line - 1] == "__global__ void b() {"
    assert lines[second.evidence[0].frame.line - 1] == "  touch(1);"
