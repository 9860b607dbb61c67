"""The same engine on a device where failures come by chance, and hazards cannot be seen."""

import pytest
from scripted import Check, Race, World, added, answer, outcomes
from test_seeing_device import one_test

from kbisect.report.document import reports_document
from kbisect.report.notes import notes_of


def test_card_alone_finds_the_fix_of_a_flaky_test():
    world = one_test("a", races=[Race("a", chance=0.4)], diffs={"useless.diff": {"a": "idle();"}})
    [report] = world.investigate(on_a_card=True)
    assert (answer(report), outcomes(report)) == (("fixed", "race", ["a"]), ["no-change", "fixed"])
    before, after = report.rates.before, report.rates.after
    assert 0 < before.failed < before.runs and after.failed == 0 and after.runs >= 20
    assert (report.rates.confidence, report.fix.confirmed_on, added(report.fix)) == (
        0.99,
        ("gpu",),
        ["cure();"],
    )


def test_screen_finds_the_patch_and_the_card_confirms_it():
    world = one_test(
        "a b", races=[Race("a", chance=0.4, shows_in_source=False)], proposals={"a": ["idle();", "cure();"]}
    )
    [report] = world.investigate(on_a_card=True, screen=True)
    assert [(each.device, each.outcome) for each in report.trials] == [
        ("cpu", "no-change"),
        ("cpu", "fixed"),
        ("gpu", "fixed"),
    ]
    assert (answer(report), report.fix.confirmed_on) == (("fixed", "race", ["a"]), ("cpu", "gpu"))
    assert reports_document([report], False)["kernels"][0]["evidence"][0].startswith("CPU device: ")


def test_patches_pile_up_and_are_trimmed():
    races = [Race("decoy", "needless();", matters=False), Race("a"), Race("b"), Race("later")]
    [report] = one_test("decoy", Check(("a", "b"), "assert(got)"), "later", races=races).investigate(
        on_a_card=True
    )
    assert answer(report) == ("fixed", "race", ["a", "b", "later"])
    assert (added(report.fix), len(report.later_failures)) == (["cure();"] * 3, 1)


def test_card_finishes_what_the_screen_cannot_run(monkeypatch):
    from scripted import ScriptedHarness

    from kbisect.support.errors import CannotRun

    run = ScriptedHarness.run

    def only_on_a_card(self, test, conditions, context):
        if not context.device.card:
            raise CannotRun("cudaGraphCreate is not supported")
        return run(self, test, conditions, context)

    monkeypatch.setattr(ScriptedHarness, "run", only_on_a_card)
    [report] = one_test("a", races=[Race("a", chance=0.5)]).investigate(on_a_card=True, screen=True)
    assert (report.verdict, report.fix.confirmed_on) == ("fixed", ("gpu",))
    assert "The CPU device gave no opinion: cudaGraphCreate is not supported" in notes_of(report)


def test_patch_that_the_card_contradicts_is_no_fix():
    world = one_test(Check(("a",), only_on_a_card=True), races=[Race("a")])
    [report] = world.investigate(on_a_card=True, screen=True)
    assert (report.fix, outcomes(report), report.verdict) == (None, ["fixed", "no-change"], "undiagnosed")


@pytest.mark.parametrize(
    ("screen", "verdict", "devices"), [(False, "undiagnosed", None), (True, "fixed", ("cpu",))]
)
def test_too_rare_a_failure_proves_no_fix(monkeypatch, screen, verdict, devices):
    world = one_test("a", races=[Race("a", chance=0.5)])
    draws = iter([0, *[1] * 29, 0])  # it fails in the first run, and then only under the debugger
    monkeypatch.setattr(world.random, "random", lambda: next(draws, 1))
    [report] = world.investigate(on_a_card=True, screen=screen, runs=3)
    assert (report.verdict, report.fix and report.fix.confirmed_on) == (verdict, devices)
    assert (outcomes(report)[-1], report.rates.confidence) == ("inconclusive", None)
    assert any("too thin" in note for note in notes_of(report))


def test_race_that_this_card_does_not_show_is_latent():
    [report] = one_test("a", races=[Race("a", chance=0)]).investigate(on_a_card=True, screen=True)
    assert (answer(report), report.fix.confirmed_on) == (("latent", "race", ["a"]), ("cpu",))


def test_sound_test_passes_and_says_what_that_is_worth():
    [report] = one_test("a").investigate(on_a_card=True, screen=True)
    assert (report.verdict, report.rates.before.runs) == ("passed", 20)
    assert "21%" in notes_of(report)[0]


@pytest.mark.parametrize(
    ("screen", "wanted"), [(True, ("diagnosed", "logic", ["a"])), (False, ("undiagnosed", "unknown", []))]
)
def test_wrong_answer_gets_no_patch(screen, wanted):
    [report] = one_test(Check(("a",), is_wrong=True)).investigate(on_a_card=True, screen=screen)
    assert (answer(report), report.trials) == (wanted, [])


def test_suite_shares_one_patch():
    tests = {"one": [Check(("a",))], "other": [Check(("b",))], "sound": [Check(("c",))]}
    reports = World(tests, [Race("a", chance=0.5), Race("b", chance=0.5)]).investigate(on_a_card=True)
    assert list(map(answer, reports)) == [
        ("fixed", "race", ["a"]),
        ("fixed", "race", ["b"]),
        ("passed", None, []),
    ]
    assert added(reports[0].fix) == ["cure();"] * 2


def test_sanitizer_aims_a_patch_that_the_source_does_not_and_refuses_a_useless_one():
    races = [Race("a", chance=0.5, shows_in_source=False)]
    [blind] = one_test("a", races=races).investigate(on_a_card=True)
    world = one_test("a", races=races, proposals={"a": ["__syncwarp();", "cure();"]}, has_sanitizer=True)
    [report] = world.investigate(on_a_card=True)
    assert (blind.verdict, blind.trials) == ("undiagnosed", [])
    assert (outcomes(report), added(report.fix)) == (["still-hazardous", "fixed"], ["cure();"])


def test_hazard_that_the_sanitizer_still_reports_bars_the_fix():
    races = [Race("a"), Race("a", "second();", matters=False)]
    [report] = one_test("a", races=races, proposals={"a": ["cure();"]}, has_sanitizer=True).investigate(
        on_a_card=True
    )
    assert (report.fix, added(report.partial)) == (None, ["cure();"])


def test_lead_goes_to_the_kernel_in_its_own_namespace():
    [report] = one_test("log::kernel sum::kernel", races=[Race("sum::kernel")]).investigate(on_a_card=True)
    assert answer(report) == ("fixed", "race", ["sum::kernel"])


def test_useless_patches_seldom_pass_for_a_fix():
    """The promise is once in a hundred searches, however many candidates each tries."""
    diffs = {f"{number}.diff": {"a": f"idle({number});"} for number in range(5)}
    races = [Race("a", chance=0.2, shows_in_source=False)]
    reports = [
        one_test("a", races=races, diffs=diffs, seed=seed).investigate(on_a_card=True)[0]
        for seed in range(100)
    ]
    assert sum(len(each.trials) == 5 for each in reports) > 90
    assert sum(each.verdict == "fixed" for each in reports) <= 2
