"""Gives a shuffle or a vote the mask of the lanes that really take part.

Matches: a warp collective whose mask leaves out a lane that calls it, or names one that never does.
Does: uses the full mask, or one voted on before the branch, or as a last resort `__activemask()`.
Why: with a wrong mask the result is undefined, and newer GPUs can hang.
"""

import re
from collections.abc import Iterator

from kbisect.code.source import contains, declared_name, parameters_of
from kbisect.repair.structure import body_of, condition_of, outward, unused_name, varies_by_thread
from kbisect.rules import Edit, Node, Place, Problem, arguments_of, callee_of, text_of, walk

COST = 12

_FULL = "0xffffffffu"
_ASSEMBLY_MASK = re.compile(rb"\b(?:shfl|vote|match|redux)[\w.]*\.sync[^;\"]*,\s*([^,;\"]+);")


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind not in ("missing-lanes", "outside-mask") or not (
        chain := problem.chain(problem.hazard.accesses[0])
    ):
        return
    start = chain[0].statement.start_byte
    for found in _ASSEMBLY_MASK.finditer(chain[0].source.data, start, chain[0].statement.end_byte):
        yield [Edit(chain[0].source, *found.span(1), "0xffffffff")]
    for place, call, position in reversed(list(_mask_arguments(chain))):
        has_other_mask = position < len(arguments_of(call)) and "0xffffffff" not in text_of(call).lower()
        if problem.hazard.kind == "outside-mask" or has_other_mask:
            yield _with_mask(place, call, position, _FULL)
        for branch in outward(call, "if_statement"):
            if varies_by_thread(condition := condition_of(branch)) or contains(body_of(branch), call):
                name, negation = unused_name(call, "lanes"), "" if contains(body_of(branch), call) else "~"
                vote = place.editor.insert_before(
                    branch,
                    [f"const unsigned {name} = {negation}__ballot_sync({_FULL}, {text_of(condition)});"],
                )
                inside = (
                    [
                        each
                        for each in walk(body_of(branch), "call_expression")
                        if callee_of(each) == callee_of(call)
                    ]
                    if not negation
                    else [call]
                )
                yield vote + [edit for each in inside for edit in _with_mask(place, each, position, name)]
                break
        yield _with_mask(place, call, position, "__activemask()")


def _mask_arguments(chain: list[Place]) -> Iterator[tuple[Place, Node, int]]:
    """The collective's own mask, then the argument of each wrapper that passes it on."""
    name, position = "", 0
    for place in chain:
        calls = walk(place.statement, "call_expression")
        call = next(
            (
                each
                for each in calls
                if (
                    callee_of(each) == name if name else re.match(r"__\w+_sync$|__syncwarp$", callee_of(each))
                )
            ),
            None,
        )
        if not call:
            return
        yield place, call, position
        parameters = [declared_name(each) for each in parameters_of(place.function)] if place.function else []
        if (
            not place.function
            or (mask := "".join(map(text_of, arguments_of(call)[position : position + 1]))) not in parameters
        ):
            return
        name, position = declared_name(place.function), parameters.index(mask)


def _with_mask(place: Place, call: Node, position: int, mask: str) -> list[Edit]:
    arguments = arguments_of(call)
    if position < len(arguments):
        return (
            [place.editor.replace_text(arguments[position], mask)]
            if text_of(arguments[position]) != mask
            else []
        )
    return (
        [Edit(place.source, call.end_byte - 1, call.end_byte - 1, f", {mask}" if arguments else mask)]
        if position == len(arguments)
        else []
    )
