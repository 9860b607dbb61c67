"""Gives a launch the dynamic shared memory that its kernel writes.

Matches: a write past the end of dynamic shared memory, where what the kernel needs is a whole number of
elements for each thread, or as many as an argument says.
Does: corrects the third number between `<<<` and `>>>`.
Why: that number counts bytes and not elements, and it is 0 if it is left out.
"""

import re
from collections.abc import Iterator
from math import prod

from kbisect.rules import Edit, Expression, LaunchSite, Place, Problem, text_of

COST = 10
HANDLES = ("out-of-bounds",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    hazard, site = problem.hazard, problem.launch_site
    is_dynamic = hazard.space == "shared" and hazard.facts.region and hazard.facts.region.size is None
    if not is_dynamic or hazard.accesses[0].action == "read" or not site or problem.is_test(site.place):
        return
    place, values = next(((each, problem.values(each)) for each in problem.chains[0]), (None, None))
    elements = [
        each
        for each in (place.targets or place.elements if place else ())
        if values and values.is_at_fault(each)
    ]
    if not place or not values or not elements or not (size := values.element_size(elements[0])):
        return
    alike = (
        each
        for each in (hazard, *problem.others)
        if each.space == "shared" and each.launches & hazard.launches
    )
    needed, unit = (
        max(each.facts.extent for each in alike),
        f"sizeof({_type_at(site, place, elements[0], problem)})",
    )
    old = site.configuration[2:3]
    for each in old and site.sources_of(old[0])[-1:] + old:
        for wrong in site.place.at(each.node).expressions("sizeof_expression")[:1]:
            if (given := values.term(wrong).value) and needed * given == problem.launch.shared * size:
                yield [site.place.editor.replace_text(wrong.node, unit)]
    if old and needed == problem.launch.shared * size:
        yield site.configured(2, f"{old[0].enclosed} * {unit}")
    index = values.term(elements[0])
    counts = _counts(site, needed // size, by_thread=not index.has("argument", "counter"))
    if len(counts) == 1 and not needed % size:
        yield site.configured(2, f"{counts[0]} * {unit}")


def _counts(site: LaunchSite, needed: int, by_thread: bool) -> list[str]:
    """The ways to say that number of elements with the launch's own words. More than one is a tie."""
    block, sides = site.configuration[1], site.launch.block
    threads = block.enclosed
    if re.search(rf"\bdim3\b[^;]*\b{re.escape(block.name)}\b", text_of(site.place.function)):
        threads = " * ".join(
            f"{block.enclosed}.{axis}" for axis, side in zip("xyz", sides, strict=True) if side > 1
        )
    of_block = {(f"{times} * " * (times > 1)) + threads: times * prod(sides) for times in (1, 2, 3, 4)}
    of_block[f"({threads} + 31) / 32"] = -(-prod(sides) // 32)
    of_arguments = {each.enclosed: given.value for each, given in site.arguments if not given.allocation}
    ways = (of_block, of_arguments) if by_thread else (of_arguments, of_block)
    return next(
        filter(None, ([text for text, count in each.items() if count == needed] for each in ways)), []
    )


def _type_at(site: LaunchSite, place: Place, element: Expression, problem: Problem) -> str:
    """The host may have no name for a template's parameter, but it passes a pointer to one."""
    values = problem.values(place)
    assert values and place.function
    declared = values.type_of(element)
    template = text_of(place.function.parent).partition("__global__")[0] if place.function.parent else ""
    if not re.search(rf"\b(class|typename)\s+{re.escape(declared)}\b", template):
        return declared
    kernel = problem.chains[0][-1]
    parameters = kernel.at(kernel.function or kernel.statement).find("parameter_declaration")
    same = (
        given
        for each, (given, _) in zip(parameters, site.arguments, strict=False)
        if re.search(rf"\b{declared}\b.*\*", str(each))
    )
    return next((f"*{each.enclosed}" for each in same), declared)
