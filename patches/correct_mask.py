"""Gives a shuffle or a vote the mask of the lanes that really take part.

Matches: a warp collective whose mask leaves out a lane that calls it, or names one that never does.
Does: uses the full mask, or one voted on before the branch, or as a last resort `__activemask()`.
Why: with a wrong mask the result is undefined, and newer GPUs can hang.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Place, Problem

COST = 12

_FULL = "0xffffffffu"
_COLLECTIVE = r"__\w+_sync|__syncwarp"
_ASSEMBLY_MASK = re.compile(rb"\b(?:shfl|vote|match|redux)[\w.]*\.sync[^;\"]*,\s*([^,;\"]+);")


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind not in ("missing-lanes", "outside-mask") or not (chain := problem.chains[0]):
        return
    source, statement = chain[0].source, chain[0].statement
    for found in _ASSEMBLY_MASK.finditer(source.data, statement.start_byte, statement.end_byte):
        yield [Edit(source, *found.span(1), "0xffffffff")]
    for place, call, position in reversed(list(_mask_arguments(chain))):
        has_other_mask = position < len(call.operands) and "0xffffffff" not in str(call).lower()
        if problem.hazard.kind == "outside-mask" or has_other_mask:
            yield _with_mask(place, call, position, _FULL)
        yield _with_a_vote(place, call, position)
        yield _with_mask(place, call, position, "__activemask()")


def _mask_arguments(chain: list[Place]) -> Iterator[tuple[Place, Expression, int]]:
    """The collective's own mask, then the argument of each wrapper that passes it on."""
    callee, position = _COLLECTIVE, 0
    for place in chain:
        calls = [each for each in place.expressions("call_expression") if re.fullmatch(callee, each.operator)]
        if not calls:
            return
        yield place, calls[0], position
        name, parameters = place.signature
        if (mask := "".join(map(str, calls[0].operands[position : position + 1]))) not in parameters:
            return
        callee, position = re.escape(name) or _COLLECTIVE, parameters.index(mask)


def _with_a_vote(place: Place, call: Expression, position: int) -> list[Edit]:
    """Before the `if` around the call, the lanes find out which of them will take the same side."""
    for branch in place.at(call.node).branches:
        calls = [
            each for each in branch.inside.expressions("call_expression") if each.operator == call.operator
        ]
        if call in calls or branch.condition.varies_by_thread:
            calls, negation = (calls, "") if call in calls else ([call], "~")
            name = place.unused_name("lanes")
            vote = f"const unsigned {name} = {negation}__ballot_sync({_FULL}, {branch.condition});"
            masks = [edit for each in calls for edit in _with_mask(place, each, position, name)]
            return branch.insert_before([vote]) + masks
    return []


def _with_mask(place: Place, call: Expression, position: int, mask: str) -> list[Edit]:
    arguments, end = call.operands, call.node.end_byte - 1
    if position == len(arguments):
        return [Edit(place.source, end, end, f", {mask}" if arguments else mask)]
    old = arguments[position : position + 1]
    return [place.editor.replace_text(each.node, mask) for each in old if str(each) != mask]
