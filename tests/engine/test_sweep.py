"""The races behind a test's next failures are mended by one compilation."""

import pytest
from scripted import DIVERGENT, UNCOMPILABLE, Check, Race, ScriptedBuilder, World, added, answer, outcomes

from kbisect.engine.sweep import Sweeper

KERNELS = "abcdef"


def world_of(races=(), checks=(), **more):
    special = {each.kernel for each in races}
    usual = [Race(each, f"cure_{each}();") for each in KERNELS if each not in special]
    tests = {"one": [*(Check((each,), f"check({each})") for each in KERNELS), *checks]}
    return World(tests, [*usual, *races], **more)


@pytest.fixture
def compiled(monkeypatch):
    """The distinct patches."""
    real, texts = ScriptedBuilder.device_code, set()

    def device_code(builder, variant):
        texts.update(variant.edits.values())
        return real(builder, variant)

    monkeypatch.setattr(ScriptedBuilder, "device_code", device_code)
    return texts


def test_six_kernels_take_two_compilations_and_one_rebuild(compiled):
    [report] = (world := world_of()).investigate()
    assert answer(report) == ("fixed", "race", list(KERNELS))
    assert [each.expression for each in report.later_failures] == [f"check({each})" for each in KERNELS[1:]]
    assert outcomes(report) == ["progressed", *["fixed"] * 5]
    assert (len(compiled), len(world.builds)) == (2, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"races": [Race("d", matters=False)]},
        {"races": [Race("d", wrong_in=("random",))]},
        {"races": [Race("d", wrong_in=("ascending", "lockstep"))]},
        {"races": [Race("d", "first();"), Race("d", "second();")]},
        {"proposals": {"b": ["useless();", "cure_b();"]}},
        {"proposals": {"e": ["useless();", "cure_e();"]}},
        {"proposals": {"d": [UNCOMPILABLE, "cure_d();"]}},
        {"proposals": {"d": [DIVERGENT, "cure_d();"]}},
        {"proposals": {"d": []}},
        {"checks": [Check(("g",), "wrong", is_wrong=True)]},
        {"races": [Race("g", matters=False)], "checks": [Check(("g",), "wrong", is_wrong=True)]},
    ],
)
def test_the_answer_is_that_of_one_patch_at_a_time(monkeypatch, options):
    def result():
        [report] = world_of(**options).investigate()
        verdict, cause, kernels = answer(report)
        failures = {each.expression for each in report.later_failures}
        return verdict, cause, kernels[0], set(kernels), added(report.fix or report.partial), failures

    swept = result()
    monkeypatch.setattr(Sweeper, "batch", lambda *_: None)
    assert swept == result()
