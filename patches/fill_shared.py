"""Fills the shared memory that a kernel reads before it writes it.

Matches: a shared counter or array that is added to as it is found, or a tile that only some threads write.
Does: gives it the value that the sum, maximum or minimum behind it ignores: in an `else` of the write, or
before its first use.
Why: shared memory starts with whatever the block before left there.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, Fill, Guess, Place, Problem, Values

COST = 15
HANDLES = ("uninitialized",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.space != "shared":
        return
    for place in problem.chains[0]:
        if not place.function or not (values := problem.values(place)):
            continue
        function, region = place.at(place.function), problem.hazard.facts.region
        for declaration in (each for each in function.find("declaration") if "__shared__" in str(each)):
            for name in declaration.declared:
                if region and (name == region.name or (not region.name and "extern" in str(declaration))):
                    yield from _fills(problem, declaration, name, place, values)


def _fills(
    problem: Problem, declaration: Place, name: str, read: Place, values: Values
) -> Iterator[list[Edit]]:
    is_array = bool(re.search(rf"\b{name}\s*\[", str(declaration)))
    seed = name + "[]" * is_array
    innermost = problem.chains[0][0]
    fill = values.fill_for(seed, read, is_alone=True)
    if innermost != read and (helpers := problem.values(innermost)):
        fill = helpers.start_of_update(innermost)
    fill = values.fill_for(seed, read) if fill == Fill.ANY else fill
    if not fill or not (value := values.spelling(fill, name, read.statement)):
        return
    kind = Guess if fill == Fill.ANY else list
    below = declaration.block[declaration.block.index(declaration) + 1 :]
    for write in (one for each in below for one in each.find("expression_statement")):
        targets = [each for each in write.targets if each.name == name and each.varies_by_thread]
        if (
            targets
            and write.statement.start_byte < read.statement.start_byte
            and write.expressions("assignment_expression")
            and not write.neighbours
        ):
            yield from (
                kind(_otherwise(each, f"{targets[0]} = {value};"))
                for each in write.branches[:1]
                if each.loops == write.loops
            )
    if not (lines := _whole(problem, declaration, name, value, is_array)):
        return
    users = [each for each in below if re.search(rf"\b{name}\b|\breturn\b", str(each))]
    for start in users[:1]:
        yield kind(_before(start, lines))
        # What is gathered anew in each turn of a loop is cleared in each.
        inner = [each for each in start.body if start.is_loop and start.barrier_calls and name in str(each)]
        yield from (kind(_before(each, lines)) for each in inner[:1])


def _otherwise(branch: Place, line: str) -> list[Edit]:
    if len(branch.sides) > 1 or branch.barrier_calls:
        return []
    lines = branch.lines
    if lines[-1] != "}":
        return branch.replace([*lines, f"else {line}"])
    return branch.replace([*lines[:-1], *branch.editor.block("} else", [line])])


def _before(start: Place, lines: list[str]) -> list[Edit]:
    """A barrier that stands there already serves."""
    above = start.block[: start.block.index(start)]
    barriers = [each for each in above if each.waits_for == "block"]
    if barriers and not any("__shared__" in str(each) for each in above[above.index(barriers[-1]) :]):
        return barriers[-1].insert_before(lines)
    return start.insert_before([*lines, str(start.barrier("block"))])


def _whole(problem: Problem, declaration: Place, name: str, value: str, is_array: bool) -> list[str]:
    """The lines with which a block's threads share the work."""
    axes = [
        axis
        for axis in "xyz"
        if axis == "x"
        or problem.launch.block["xyz".index(axis)] > 1
        or f"threadIdx.{axis}" in str(declaration.at(declaration.function or declaration.statement))
    ]
    thread, threads = "threadIdx.x", " * ".join(f"blockDim.{axis}" for axis in axes)
    for place, axis in enumerate(axes[1:], 1):
        thread += "".join([f" + threadIdx.{axis}", *(f" * blockDim.{each}" for each in axes[:place])])
    if not is_array:
        return [f"if ({thread} == 0) {name} = {value};"]
    sides = re.findall(r"\[([^][]*)\]", re.split(rf"\b{name}\b", str(declaration))[1].partition(",")[0])
    count = " * ".join(
        each if re.fullmatch(r"\w+", each) or len(sides) == 1 else f"({each})" for each in sides
    )
    if not (count := count or _dynamic_count(problem, declaration, threads)):
        return []
    slot = declaration.unused_name("slot")
    flat = name if len(sides) == 1 else f"(&{name}{'[0]' * len(sides)})"
    return [f"for (int {slot} = {thread}; {slot} < {count}; {slot} += {threads}) {flat}[{slot}] = {value};"]


def _dynamic_count(problem: Problem, declaration: Place, threads: str) -> str:
    """The one number that equals the elements that the launch gives it."""
    count, block = problem.launch.shared // (problem.hazard.facts.size or 1), problem.launch.block
    equal = [name for name, value in problem.numbers.items() if value == count and declaration.is_in_kernel]
    equal += [threads] * (count == block[0] * block[1] * block[2])
    return equal[0] if len(equal) == 1 else ""
