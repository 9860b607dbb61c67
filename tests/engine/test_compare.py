"""What `validate` asks of the engine."""

import pytest
from scripted import FILE, UNCOMPILABLE, Race
from test_seeing_device import one_test

from kbisect.engine.compare import Comparison, first_standing, standing
from kbisect.engine.investigate import investigate
from kbisect.engine.judge import Judge
from kbisect.model import Entry, Revision, Variant

BOTH = [Race("a"), Race("a", "second();", matters=False)]


@pytest.mark.parametrize("on_a_card", [False, True])
@pytest.mark.parametrize(
    ("races", "line", "result"),
    [
        (BOTH[:1], "cure();", "fixes"),
        (BOTH[:1], "idle();", "does-not-fix"),
        (BOTH[:1], UNCOMPILABLE, "breaks"),
        (BOTH, "cure();", "fixes-with-hazards"),
        ([], "idle();", "nothing-to-fix"),
    ],
)
def test_result_is_the_same_on_either_device(on_a_card, races, line, result):
    world = one_test("a", races=races)
    engine = world.engine(on_a_card, screen=on_a_card)
    [report] = investigate(engine, base := engine.build(Variant()), base.tests, repairs=False)
    change = Variant(Revision({FILE: Entry(world.with_line(world.original, "a", line), 0)}))
    after = standing(Judge(engine, report.finding), change)
    assert Comparison(report, first_standing(engine, report), after, None, frozenset("a")).result == result
