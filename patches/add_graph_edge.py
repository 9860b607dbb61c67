"""Adds the edge that a graph lacks between two of its nodes.

Matches: two nodes of one graph that use the same memory, with no path between them.
Does: in a capture, moves a `cudaStreamWaitEvent` that comes too late above the work that needs it. Where
the program adds the nodes itself, it makes one depend on the other.
Why: a graph's nodes run in any order that its edges allow, whatever the order in which they were made.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Place, Problem

COST = 9
HANDLES = ("stream-order",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    graphs = {each.launch.graph for each in problem.hazard.accesses}
    if len(graphs) != 1 or not all(graphs):
        return
    earlier, later = problem.launch_chains
    for consumer in later:
        yield from _earlier_waits(consumer)
    for first, second in (
        (one, other) for one in earlier for other in later if one.function == other.function
    ):
        # A helper that adds both knows only one of them at a time.
        if first != second and (one := _adding(first)) and (other := _adding(second)):
            last = max(first, second, key=lambda place: place.statement.start_byte)
            yield from _edges(one, other, second, last)
            if first.statement.start_byte < second.statement.start_byte and _reads_first(problem):
                yield from _edges(other, one, first, last)


def _earlier_waits(consumer: Place) -> Iterator[list[Edit]]:
    for wait in consumer.block[consumer.block.index(consumer) + 1 :]:
        calls = (
            each for each in wait.expressions("call_expression") if each.operator == "cudaStreamWaitEvent"
        )
        if wait.statement.type == "expression_statement" and any(
            str(each.operands[0]) == consumer.stream for each in calls
        ):
            yield consumer.insert_before(wait.lines) + wait.remove()


def _adding(place: Place) -> Expression | None:
    calls = place.expressions("call_expression")
    return next((each for each in calls if re.fullmatch(r"cudaGraphAdd\w*Node\w*", each.operator)), None)


def _reads_first(problem: Problem) -> bool:
    """Then the nodes may have been added in another order than they are meant to run in."""
    return min(problem.hazard.accesses, key=lambda each: each.launch.number).action == "read"


def _edges(before: Expression, after: Expression, place: Place, last: Place) -> Iterator[list[Edit]]:
    node, graph, dependencies, count = after.operands[:4]
    needed = str(before.operands[0])
    if count.compact == "0" and before.node.start_byte < after.node.start_byte:
        yield [
            place.editor.replace_text(dependencies.node, needed),
            place.editor.replace_text(count.node, "1"),
        ]
    # CUDA 13 has a parameter for the edge's data.
    for tail in ("nullptr, 1", "1"):
        yield last.insert_after([f"cudaGraphAddDependencies({graph}, {needed}, {node}, {tail});"])
