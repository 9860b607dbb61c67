"""Makes the threads of a Triton program wait for one another between two uses of the same memory.

Matches: a race within one program: between two statements, two turns of a loop or two calls of a helper, or
between the load and the store of one statement. Or one between programs that pass a lock on too early.
Does: puts tl.debug_barrier() there, in the helper if one holds both accesses. A plain store that gives a lock
back becomes tl.atomic_xchg.
Why: a block of values is spread over threads, and the thread that loads an element need not be the one that
stored it. All threads of a program take the same branches, so the barrier may stand anywhere.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Problem

if TYPE_CHECKING:
    from kbisect.rules import TritonStatement

    Changes = dict[TritonStatement, list[TritonStatement | str]]

COST = 20
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    pairs = problem.triton_pairs
    if pairs and problem.has_rival_writes and _is_scattered_update(*pairs[0]):
        return
    if problem.reach == "grid":
        yield from _before_releases(problem)
        yield from _plain_releases(problem)
    for depth, (upper, lower) in enumerate(pairs, 1):
        for barrier in problem.barriers(lower):
            between = _between(upper, lower, barrier)
            again = list(_before_the_next_time(upper, lower, barrier, is_helper=depth < len(pairs)))
            # Where both are needed, neither removes the race between the two lines by itself.
            both = [_joined(between, each) for each in again if between]
            yield from (upper.rewrite(each) for each in (between, *again, *both) if each)


def _before_releases(problem: Problem) -> Iterator[list[Edit]]:
    """One thread gives a lock back for its whole program, so the others must have stored by then."""
    for store in (each for each in problem.triton_statements if each.stores):
        below = (each for each in store.in_function if each.line > store.line)
        releases = (each for each in below if "atomic_xchg" in map(each.operation, each.nodes))
        if (release := next(releases, None)) and (barrier := release.barrier("block")):
            above = release.block[: release.block.index(release)]
            yield [] if above and above[-1].is_barrier else release.replace([barrier, release])


def _plain_releases(problem: Problem) -> Iterator[list[Edit]]:
    """Only an atomic orders the stores before it for the program that takes the lock next."""
    for statement in problem.triton_statements:
        locks = {
            each.value_of(node.args[0])
            for each in statement.in_function
            for node in each.nodes
            if isinstance(node, ast.Call) and each.operation(node) == "atomic_cas" and node.args
        }
        for store in statement.stores:
            is_release = statement.value_of(store.pointer) in locks and not store.node.keywords
            if is_release and (exchange := statement.spelling("atomic_xchg")):
                yield statement.replace([statement.with_text({store.node.func: exchange})])


def _between(upper: TritonStatement, lower: TritonStatement, barrier: str) -> Changes:
    if upper == lower:
        return _split(upper, barrier)
    stretch = upper.stretch_to(lower)
    if not stretch or any(each.is_barrier for each in stretch):
        return {}
    return {stretch[-2]: [stretch[-2], barrier]}


def _split(statement: TritonStatement, barrier: str) -> Changes:
    """Of a store whose value is loaded in the same statement, or by a helper that it calls."""
    if not isinstance(statement.tree, ast.Expr) or len(statement.stores) != 1:
        return {}
    value = statement.stores[0].arguments["value"]
    if not any(isinstance(each, ast.Call) for each in ast.walk(value)):
        return {}
    name, text = statement.unused_name("updated"), statement.text_of(value)
    computed = f"{name} = ({text})" if "\n" in text else f"{name} = {text}"
    return {statement: [computed, barrier, statement.with_text({value: name})]}


def _before_the_next_time(
    upper: TritonStatement, lower: TritonStatement, barrier: str, is_helper: bool
) -> Iterator[Changes]:
    for loop in (each for each in upper.holders_with(lower) if each.is_loop):
        if not (loop.body[0].is_barrier or (last := loop.body[-1]).is_barrier):
            is_one_line = len(loop.within) == 1
            yield {loop: [loop.with_body([last, barrier])]} if is_one_line else {last: [last, barrier]}
    if is_helper:  # before its first access, since the last may be in its `return`
        first = [upper, *upper.around][-1]
        if not any(each.is_barrier for each in first.block[: first.block.index(first)]):
            yield {first: [barrier, first]}


def _joined(inner: Changes, outer: Changes) -> Changes:
    """Both may change the same statement."""
    return inner | {
        old: [each for part in new for each in (inner.get(old, [old]) if part == old else [part])]
        for old, new in outer.items()
    }


def _is_scattered_update(upper: TritonStatement, lower: TritonStatement) -> bool:
    """As in a histogram. With a barrier, it would lose the same updates every time, and look sound."""
    for store in (each for each in lower.stores if lower.tensors_behind(each.pointer)):
        loads = [
            each for each in upper.loads if upper.tensor_of(each.pointer) == lower.tensor_of(store.pointer)
        ]
        if {upper.value_of(each.pointer) for each in loads} == {lower.value_of(store.pointer)}:
            return True
    return False
