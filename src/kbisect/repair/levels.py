"""A chain of calls in device code, with the values that each function is given."""

from collections.abc import Callable, Sequence

from kbisect.code.source import Source
from kbisect.model import Launch, Triple
from kbisect.repair.cpp_terms import CppTerms
from kbisect.repair.lanes import mask_of
from kbisect.repair.place import Place

Level = tuple[CppTerms, Place]  # a function, and its statement that leads on

_ALL_LANES = 0xFFFFFFFF


def levels_to(
    at: Place, chain: Sequence[Place], launch: Launch, texts: Callable[[], Sequence[Source]]
) -> list[Level]:
    """From the kernel down to the place's function. Nothing if that is not in the chain."""
    levels: list[Level] = []
    for place in reversed(chain):
        if not (function := place.function):
            break
        if levels:
            calls = levels[-1][1].expressions("call_expression")
            call = next((each.node for each in calls if each.operator == place.signature[0]), None)
            levels.append((levels[-1][0].entering(function, call), place))
        else:
            levels.append((CppTerms(function, launch, texts, None if place.is_in_kernel else {}), place))
        if function == at.function:
            return levels
    return []


def calling_lanes(levels: Sequence[Level], at: Place, block: Triple) -> int | None:
    """The mask of those that reach a place in a helper, if only some call that."""
    calls = [each for terms, place in levels[:-1] for each in terms.conditions_at(place.statement)]
    if not calls or mask_of(calls, block) in (None, _ALL_LANES):
        return None
    return mask_of([*calls, *levels[-1][0].conditions_at(at.statement)], block)
