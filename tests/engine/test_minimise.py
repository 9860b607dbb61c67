from hypothesis import given
from hypothesis import strategies as st

from kbisect.engine.minimise import minimise


@given(
    st.integers(1, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1)))
)
def test_keeps_just_what_is_needed_and_asks_nothing_twice(case):
    (count, needed), asked = case, []

    def suffices(subset):
        asked.append(tuple(subset))
        return needed <= set(subset)

    assert minimise(range(count), suffices) == sorted(needed)
    assert len(asked) == len(set(asked)) <= 2 * count + 4


def test_few_among_many_take_few_trials():
    asked = []
    assert minimise(range(64), lambda subset: asked.append(subset) or {5, 40} <= set(subset)) == [5, 40]
    assert len(asked) < 30


def test_part_is_tried_again_once_what_depends_on_it_has_gone():
    def suffices(subset):
        return None if "use" in subset and "declaration" not in subset else "cure" in subset

    assert minimise(["use", "cure", "declaration"], suffices) == ["cure"]


def test_parts_known_to_be_needed_cost_no_trial():
    asked = []
    assert minimise("abc", lambda subset: asked.append("".join(subset)) or True, needed=[0, 2]) == ["a", "c"]
    assert asked == ["ac"]
