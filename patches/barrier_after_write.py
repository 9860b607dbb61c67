"""Makes threads wait until all have written before any reads.

Matches: a race between a write and a later access, in different statements of a block.
Does: puts a barrier between them. Inside an `if` that not all threads take, it cuts the `if` in two.
Why: without one, a thread may read a slot that its neighbour has not filled yet.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Expression, Node, Place, Problem, Sighting, Source, walk

COST = 20
HANDLES = ("race",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for gap in problem.gaps:
        if gap.starts_with_write and not gap.has_barrier and not problem.is_in_caller(gap.below):
            for barrier in problem.barriers(gap.below):
                yield from gap.fillings([barrier])


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    kernel = Place(source, function)
    # A kernel's volatile parameter points to global memory.
    shared = kernel.shared_names.difference(kernel.signature[1] if kernel.is_in_kernel else ())
    own = {each.compact for each in kernel.targets if each.index} if shared else set()
    for block in kernel.blocks if shared else ():
        written: dict[str, set[str]] = {}
        for place in block.body:
            end = place.statement.end_byte
            first_wait = min((each.start_byte for each in _calls_that_may_wait(place)), default=end)
            stores = [each for each in place.targets if each.index]
            loads = [
                each for each in place.elements if each not in stores and each.node.start_byte < first_wait
            ]
            # `if (t == 0) use(s[0])` reads the thread's own element.
            loads = [each for each in loads if each.varies_by_thread or not place.at(each.node).is_divergent]
            loads = [each for each in loads if not (each.compact in own and each.varies_by_thread)]
            loads = [each for each in loads if not _is_in_upper_half(each, block)]
            foreign = [
                each for each in loads if each.name in written and _shape(each) not in written[each.name]
            ]
            if foreign:
                yield Sighting(
                    foreign[0].node,
                    f"`{foreign[0].name}` is read with no barrier since other threads wrote it",
                    place.insert_before(["__syncthreads();"]),
                )
            if foreign or first_wait < end:
                written.clear()
                continue
            for store in stores:
                if store.name in shared and store.varies_by_thread:
                    written.setdefault(store.name, set()).add(_shape(store))


def _calls_that_may_wait(place: Place) -> list[Node]:
    """Barriers, and calls that stand alone: a helper or a macro may hold one."""
    statements = walk(place.statement, "expression_statement")
    alone = [each for each in statements if each.children[0].type in ("call_expression", "identifier")]
    return [call.node for call in place.barrier_calls] + alone


def _is_in_upper_half(element: Expression, block: Place) -> bool:
    """Under `if (t < k)`, nobody writes at `t + k`."""
    bounds = (each.condition for each in block.branches if each.condition.operator == "<")
    return any("+".join(side.compact for side in each.operands) in element.compact for each in bounds)


def _shape(part: Expression) -> str:
    """Its text less all that is the same for every thread. Elements of one shape may be a thread's own."""
    if not (part := part.bare).varies_by_thread:
        return "0" if part.compact.isdigit() else "_"  # a number is mostly a step to a neighbour
    if part.operator in ("+", "-") and part.node.type == "binary_expression":
        # A step by whole rows stays in the thread's own column.
        terms = [(sign, each) for sign, each in _terms(part, "+") if not _is_row_step(each)]
        shapes = {(sign if each.varies_by_thread else "+") + _shape(each) for sign, each in terms}
        return "".join(sorted(shapes)).removeprefix("+")
    if part.node.type in ("identifier", "field_expression", "call_expression"):
        return part.compact
    return f"{part.operator}({','.join(map(_shape, part.operands))})"


def _terms(total: Expression, sign: str) -> list[tuple[str, Expression]]:
    if (total := total.bare).operator not in ("+", "-") or total.node.type != "binary_expression":
        return [(sign, total)]
    left, right = total.operands[0], total.operands[-1]
    return _terms(left, sign) + _terms(right, "+" if sign == total.operator else "-")


def _is_row_step(term: Expression) -> bool:
    is_product = term.operator == "*" and not any(each.compact.isdigit() for each in term.operands)
    return is_product and term.node.type == "binary_expression" and not term.varies_by_thread
