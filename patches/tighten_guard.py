"""Corrects a bounds check that lets one element too many through.

Matches: an overrun under a check on its index such as `i <= n`, `i < n + 1` or `min(i, n)`, or under a check
against another number than the one that equals the array's length.
A race or a wrong result under such a check counts too, if the test fails.
Does: makes the check exact.
Why: the last of `n` elements has the index `n - 1`.
"""

from collections.abc import Iterator

from kbisect.rules import Check, Edit, Expression, Guess, Node, Place, Problem, Term, Values

COST = 10
HANDLES = ("out-of-bounds", "race", "uninitialized", "wrong-result")

_STRICTER = {"<=": "<", ">=": ">", "<": "<=", ">": ">="}  # the last two are of a check that leads away


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind != "out-of-bounds":
        yield from _without_overrun(problem)
        return
    region = problem.hazard.facts.region
    is_below = bool(region and region.offset < 0)
    for place in problem.suspects:
        if not (values := problem.values(place)):
            continue
        elements = [each for each in values.accesses(place) if values.is_at_fault(each)]
        checks = [check for each in elements for check in _checks_on(each, values)]
        is_caller = place.function != problem.suspects[0].function
        checks = values.checks_at(place.statement) if is_caller else list(dict.fromkeys(checks))
        near = [each for each in checks if (each.large if is_below else each.small).varies]
        edits = [edit for each in near for edit in _exact(each, place, is_below)]
        # The same slip on another axis may not show at this size.
        twins = [
            edit
            for each in near
            if each.large.core.kind == "argument"
            for edit in _exact(each, place, is_below)
        ]
        yield from [twins] * (len(twins) > 1)
        yield from ([each] for each in edits)
        for element in elements:
            yield from _clamps(element, place, values)
            yield from _other_limits(element, place, values)


def _without_overrun(problem: Problem) -> Iterator[list[Edit]]:
    """The thread too many may stay within the array, and race there or spoil a result."""
    for place in (each for chain in problem.chains for each in chain):
        if place.function and (values := problem.values(place)):
            is_placed = problem.hazard.kind != "wrong-result"
            statements = [place] if is_placed else place.at(place.function).find("expression_statement")
            checks = {
                each.source.node: each for one in statements for each in values.checks_at(one.statement)
            }
            yield from (Guess(_exact(each, place, False)) for each in checks.values() if _is_loose(each))


def _is_loose(check: Check) -> bool:
    """A comparison of data is the program's own logic, and no bounds check."""
    return not check.is_strict and check.small.has("lane") and check.small.core.kind != "element"


def _checks_on(element: Expression, values: Values) -> Iterator[Check]:
    """Those of a number that its index is made from, or of any thread's place if that is not known."""
    index = values.term(element)
    own = {each.text for each in index.within if each.varies}
    for check in values.checks_at(element.node):
        is_own = any(each.text in own for side in (check.small, check.large) for each in side.within)
        if is_own or (index.has("unknown") and _is_loose(check)):
            yield check


def _exact(check: Check, place: Place, is_below: bool) -> list[Edit]:
    node, limit = check.source.node, check.large
    if not isinstance(node, Node) or not (operator := node.child_by_field_name("operator")):
        return []
    if not check.is_strict:
        return [place.editor.replace_text(operator, _STRICTER[check.source.kind])]
    if not is_below and limit.kind == "+" and limit.parts[1].text == "1":
        return _replaced(limit, limit.parts[0].text, check, place)
    return []


def _replaced(side: Term, text: str, check: Check, place: Place) -> list[Edit]:
    assert isinstance(check.source.node, Node)
    operand = Expression(check.source.node).operands[-(side is check.source.parts[1])]
    return [place.editor.replace_text(operand.node, text)]


def _clamps(element: Expression, place: Place, values: Values) -> Iterator[list[Edit]]:
    for each in values.term(element).within:
        if (
            each.label == "min"
            and isinstance(each.node, Node)
            and each.node
            in (one.node for one in place.at(place.function or each.node).expressions("call_expression"))
        ):
            limits = [one for one in Expression(each.node).operands if not values.term(one).varies]
            yield [
                place.editor.replace_text(one.node, f"{one} - 1")
                for one in limits
                if not one.compact.endswith("-1")
            ]


def _other_limits(element: Expression, place: Place, values: Values) -> Iterator[list[Edit]]:
    """As where the rows are checked against the width."""
    edits = [
        edit
        for bound in values.missing_bounds(element)
        for check in values.checks_at(element.node)
        if not bound.is_lower
        and check.is_strict
        and check.small.sum == bound.index.sum
        and check.large.kind == "argument"
        for edit in _replaced(check.large, bound.limit.compared, check, place)
    ]
    yield Guess(edits)
