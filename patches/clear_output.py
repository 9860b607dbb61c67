"""Clears the device memory that a kernel adds to, or writes only in part.

Matches: a read of global memory that nothing has written, by a kernel that accumulates there or after one
that leaves gaps. In a test that fails, also a sum that a kernel adds to while it holds an earlier result.
Does: calls `cudaMemsetAsync` on the launch's stream, or sets the element in the kernel before its loop. For
a tensor or a Python array, it turns `empty` into `zeros`.
Why: fresh memory is often zero on an idle GPU, but nothing promises that.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import takewhile

from kbisect.rules import Edit, Expression, Fill, Guess, LaunchSite, Place, Problem, text_of

COST = 15
HANDLES = ("uninitialized", "copied-unwritten", "left-unwritten", "wrong-result")

_ZEROS = {"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros"}
_EXTREMES = {Fill.LEAST: 'float("-inf")', Fill.GREATEST: 'float("inf")', Fill.ONE: "1"}


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind == "wrong-result":
        yield from map(Guess, _used_again(problem))
    region = problem.hazard.facts.region
    if problem.hazard.space != "global" or not region or not region.size:
        return
    if not (fill := _gathered_with(problem)) or (
        fill == Fill.ANY and not problem.hazard.facts.is_partly_written
    ):
        return  # an input that was never given has no right value
    kind = Guess if fill == Fill.ANY or _is_added_to_once(problem) else list
    yield from map(kind, _in_python(problem, fill))
    if fill in (Fill.ZERO, Fill.ANY):
        yield from map(kind, _in_tensor(problem))
        yield from map(kind, _memsets(problem))
    if fill != Fill.ANY:
        yield _in_kernel(problem, fill)


def _gathered_with(problem: Problem) -> Fill | None:
    """ANY if the read is no part of an update."""
    for place in problem.chains[0][:1]:
        if values := problem.values(place):
            return values.start_of_update(place)
    for statement in (*problem.triton_statements, *problem.numba_statements)[:1]:
        text = ast.unparse(statement.tree)
        if found := re.search(r"atomic[._](\w+)", text):
            return {
                "cas": Fill.ZERO if re.search(r"cas\([^,]*, 0,", text) else None,  # a lock that starts free
                "add": Fill.ZERO,
                "sub": Fill.ZERO,
                "or": Fill.ZERO,
                "max": Fill.LEAST,
                "min": Fill.GREATEST,
            }.get(found[1])
        return Fill.ZERO if re.match(r"\w+\[.*\] [-+]=", text) else Fill.ANY
    return Fill.ANY


def _is_added_to_once(problem: Problem) -> bool:
    """Then it may as well be an input that was never given, and only a test that fails can tell."""
    return any(each.targets and not each.loops and each.is_in_kernel for each in problem.chains[0][:1])


def _in_python(problem: Problem, fill: Fill) -> Iterator[list[Edit]]:
    assert problem.hazard.facts.region
    for statement in problem.python_chain(problem.hazard.facts.region.allocation_stack)[:1]:
        for call in statement.calls if not problem.is_test(statement) else ():
            owner, dot, name = statement.text_of(call.func).rpartition(".")
            numpy = statement.name_for("numpy")
            if name in _ZEROS and fill in (Fill.ZERO, Fill.ANY) and owner != numpy:
                text = statement.with_text({call.func: owner + dot + _ZEROS[name]})
            elif name in _ZEROS and statement.name_for("torch"):
                text = statement.with_text({call: f"{statement.text_of(call)}.fill_({_EXTREMES[fill]})"})
            elif name in ("device_array", "device_array_like") and numpy and fill in (Fill.ZERO, Fill.ANY):
                zeros = statement.with_text(
                    {call.func: f"{numpy}.zeros{name.removeprefix('device_array')}"}, call
                )
                text = statement.with_text({call: f"{owner}{dot}to_device({zeros})"})
            else:
                continue
            yield statement.replace([text])


def _in_tensor(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.allocation_chain[:1]:
        for call in (
            each for each in place.expressions("call_expression") if each.operator in _ZEROS and each.operands
        ):
            callee = call.node.children[0]
            if not problem.is_test(place):
                yield [
                    place.editor.replace_text(
                        callee, text_of(callee).removesuffix(call.operator) + _ZEROS[call.operator]
                    )
                ]


def _memsets(problem: Problem) -> Iterator[list[Edit]]:
    site, region, address = problem.launch_site, problem.hazard.facts.region, problem.hazard.address
    assert region and region.size and address
    start = address - region.offset
    if problem.hazard.facts.is_partly_written and _gathered_with(problem) == Fill.ANY:
        yield from _after_allocation(problem)
        return
    if site and _may_gather_over_calls(problem, site, start):
        yield from _after_allocation(problem)
    if site:
        yield from _before_launch(problem, site, start, problem.hazard.facts.size or 1)


def _may_gather_over_calls(problem: Problem, site: LaunchSite, start: int) -> bool:
    """Then a fill at the launch would wipe out earlier calls' sums, though this test makes only one."""
    home, launcher = next(iter(problem.allocation_chain), None), site.place.function
    if not home or not launcher or home.function == launcher:
        return False
    below = site.place.source.data[site.call.node.end_byte : launcher.end_byte].decode(errors="replace")
    names = {each.name for each, given in site.arguments if given.value == start}
    if names & set(re.findall(r"\w+", below)) or "Memset" in text_of(launcher):
        return False  # it takes the result itself, or clears others
    callers = [each for each in problem.launch_chains[-1][1:] if not problem.is_test(each)]
    return "Memset" in text_of(home.function) or any(
        each.loops or each.function == home.function for each in callers
    )


def _used_again(problem: Problem) -> Iterator[list[Edit]]:
    """For an array that the kernel touches only by atomicAdd, unless the host has just set it."""
    place, site = next(iter(problem.chains[0]), None), problem.launch_site
    if not place or not place.function or not site or not (values := problem.values(place)):
        return
    function = place.at(place.function)
    calls = (each for each in function.expressions("call_expression") if each.operator == "atomicAdd")
    sums = [each.operands[0].name for each in calls if each.operands]
    words = re.findall(r"\w+", str(function.inside))
    for parameter, (pointer, given) in zip(function.signature[1], site.arguments, strict=False):
        if 0 < sums.count(parameter) == words.count(parameter) and not _was_set(pointer, site.place):
            yield from _before_launch(problem, site, given.value, values.size_in(parameter) or 1)


def _was_set(pointer: Expression, launch: Place) -> bool:
    """By the last call above that names it."""
    calls = launch.at(launch.function or launch.statement).expressions("call_expression")
    above = [
        each
        for each in calls
        if each.node.end_byte <= launch.statement.start_byte
        and "<<<" not in str(each)
        and pointer.compact in (one.compact for one in each.operands)
    ]
    return any(each.operands[0].compact == pointer.compact for each in above[-1:])


def _before_launch(problem: Problem, site: LaunchSite, start: int, width: int) -> Iterator[list[Edit]]:
    """For the allocation that starts there, whose elements have that many bytes."""
    stream = [each.compact for each in site.configuration[3:]]
    for pointer, given in site.arguments if not problem.is_test(site.place) else ():
        if not given.allocation or not given.allocation[0] == given.value == start:
            continue
        for size in _sizes(problem, site, pointer, *divmod(given.allocation[1], width)):
            call = f"cudaMemsetAsync({', '.join([str(pointer), '0', size, *stream])})"
            lines = [_checked(call, site.place)]
            allocations = [each for each in problem.allocation_chain if each.function == site.place.function]
            # A loop of launches may gather one result, or one in each turn.
            loops = [each for each in site.place.loops if not any(one in each for one in allocations)]
            is_read_in_loop = any(str(each).count(pointer.name) > 1 for each in loops[:1])
            # The other side of a branch may launch too.
            branches = [
                each for each in site.place.branches if each.loops == site.place.loops and len(each.sides) > 1
            ]
            own = next(
                (each for each in reversed(branches) if not any(one in each for one in allocations)),
                site.place,
            )
            places = [own, *loops] if is_read_in_loop else [*loops[::-1], own]
            yield from (each.insert_before(lines) for each in places)


def _sizes(problem: Problem, site: LaunchSite, pointer: Expression, count: int, rest: int) -> list[str]:
    """In bytes, with the words of its allocation or else with those of the launch."""
    element = f"sizeof(*{pointer.enclosed})"
    for depth, place in enumerate(problem.allocation_chain):
        calls = [
            each
            for each in place.expressions("call_expression")
            if re.search("alloc|buffer", each.operator, re.I)
        ]
        if place.function == site.place.function and calls and calls[-1].operands:
            given = calls[-1].operands[not depth and len(calls[-1].operands) > 1]
            is_bytes = not depth or "sizeof" in str(given) or "sizeof" not in str(problem.allocation_chain[0])
            return [str(given) if is_bytes else f"{given.enclosed} * {element}"]
    numbers = {each.enclosed: given.value for each, given in site.arguments if not given.allocation}
    equal = [name for name, value in numbers.items() if value == count]
    equal = equal or [
        f"{a} * {b}" for a, x in numbers.items() for b, y in numbers.items() if a < b and x * y == count
    ]
    if not equal and (count == 1 or _has_fixed_slots(problem)):
        return [element if count == 1 else f"{count} * {element}"]
    return [f"{equal[0]} * {element}"] if len(equal) == 1 and not rest else []


def _has_fixed_slots(problem: Problem) -> bool:
    """Does the kernel reach the array only at constant indices?"""
    for place in problem.chains[0][:1]:
        if place.function and (values := problem.values(place)):
            elements = filter(values.is_at_fault, values.accesses(place.at(place.function)))
            return {values.term(each).parts[-1].kind for each in elements} == {"number"}
    return False


def _after_allocation(problem: Problem) -> Iterator[list[Edit]]:
    """Before any kernel writes its part."""
    for place in problem.allocation_chain[:1]:
        for call in place.expressions("call_expression") if not problem.is_test(place) else ():
            if call.operator in ("cudaMalloc", "cudaMallocManaged", "cudaMallocAsync") and "&" in str(
                call.operands[0]
            ):
                pointer, size, *stream = (
                    str(call.operands[0]).partition("&")[2].rstrip(") "),
                    *map(str, call.operands[1:]),
                )
                site = problem.launch_site
                if not stream or call.operator != "cudaMallocAsync":
                    is_here = site and site.place.function == place.function
                    stream = [each.compact for each in site.configuration[3:]] if site and is_here else []
                if stream or not problem.launch.stream:
                    fill = f"cudaMemsetAsync({', '.join([pointer, '0', size, *stream])})"
                    yield place.insert_after([_checked(fill, place)])


def _checked(call: str, near: Place) -> str:
    """In the wrapper that its function puts around CUDA's calls."""
    wrapper = re.search(r"(?m)^\s*([\w:]+)\(\s*cuda[A-Z]\w*\([^;\"]*\)\s*\);", text_of(near.function))
    return f"{wrapper[1]}({call});" if wrapper and "assert" not in wrapper[1].lower() else f"{call};"


def _in_kernel(problem: Problem, fill: Fill) -> list[Edit]:
    """For an element that one thread adds to in a loop."""
    place = next(iter(problem.chains[0]), None)
    if (
        not place
        or not place.targets
        or not (values := problem.values(place))
        or not values.is_global(target := place.targets[0])
    ):
        return []
    counted = [each.node for each in values.term(target).within if each.kind == "counter"]
    loops = list(takewhile(lambda each: each.statement not in counted, place.loops))
    if not loops or any(each in loops[-1] for each in place.branches):
        return []
    value = values.spelling(fill, target.name, place.statement)
    return loops[-1].insert_before([f"{target} = {value};"]) if value else []
