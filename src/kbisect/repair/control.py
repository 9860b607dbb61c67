"""On which ways through a C++ function a statement is reached."""

from collections.abc import Iterator

from tree_sitter import Node

from kbisect.code.source import LOOPS, ancestors, contains, enclosing, text_of
from kbisect.repair.expression import condition_of
from kbisect.repair.structure import BLOCKS, statements_in

_JUMPS = ("return_statement", "continue_statement", "break_statement")


def conditions_on(node: Node, function: Node) -> Iterator[tuple[Node, bool]]:
    """Each with the answer that leads there."""
    for inner in (node, *ancestors(node)):
        if inner == function or not (outer := inner.parent):
            return
        test, part = outer.child_by_field_name("condition"), outer.child_by_field_name
        if outer.type in ("if_statement", "conditional_expression") and inner != test:
            yield condition_of(outer).node, inner == part("consequence")
        elif outer.type in ("for_statement", "while_statement") and test and inner == part("body"):
            yield condition_of(outer).node, True
        elif text_of(part("operator")) in ("&&", "||") and inner == part("right"):
            yield outer.children[0], text_of(part("operator")) == "&&"
        elif outer.type in BLOCKS:
            above = (each for each in statements_in(outer) if each.end_byte <= inner.start_byte)
            yield from ((condition_of(each).node, False) for each in above if is_exit(each))


def is_exit(statement: Node) -> bool:
    """Is it an `if` that only jumps away?"""
    then = statement.child_by_field_name("consequence")
    if statement.type != "if_statement" or not then or statement.child_by_field_name("alternative"):
        return False
    return any(each.type in _JUMPS for each in statements_in(then)[-1:])


def _starts(node: Node, loop: Node) -> bool:
    start = loop.child_by_field_name("initializer")
    return bool(start and contains(start, node))


def carrying_loop(change: Node, declarator: Node, use: Node) -> Node | None:
    """The loop that takes the change from one of its turns to the use in the next."""
    loops = (each for each in ancestors(change) if each.type in LOOPS and not _starts(change, each))
    loop = next((each for each in loops if contains(each, use) and not _starts(use, each)), None)
    return loop if loop and (_starts(declarator, loop) or not contains(loop, declarator)) else None


def is_before(change: Node, use: Node) -> bool:
    """Does it run once on every way to the use?"""
    holder = enclosing(change, "compound_statement", "if_statement", "conditional_expression", *LOOPS)
    return bool(
        holder and contains(holder, use) and (holder.type == "compound_statement" or _starts(change, holder))
    )


def is_set_before(change: Node, use: Node) -> bool:
    return text_of(change.child_by_field_name("operator")) == "=" and is_before(change, use)


def clearing_test(change: Node, use: Node) -> Node | None:
    """The condition in `if (i >= n) valid = false;`, if that is on every way to the use."""
    branch = enclosing(change, "if_statement")
    if not branch or "".join(text_of(change).split()).partition("=")[2] != "false":
        return None
    then = branch.child_by_field_name("consequence")
    is_own = then and change.parent in statements_in(then)
    return condition_of(branch).node if is_own and is_before(branch.parent or branch, use) else None
