"""Questions about the shape of device code that several rules ask."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, count

from tree_sitter import Node

from kbisect.code.source import (
    FUNCTIONS,
    ancestors,
    callee_of,
    declared_name,
    enclosing,
    is_statement,
    text_of,
    walk,
)

_SYNC = re.compile(r"(__syncthreads\w*|__syncwarp|sync|CTA_SYNC|__barrier_sync\w*)$")
_THREAD = re.compile(r"\bthreadIdx\b|thread_rank|lane_?id", re.I)


def compact(node: Node | None) -> str:
    """Its text, for comparing."""
    return "".join(text_of(node).split())


def bare(node: Node) -> Node:
    while node.type == "parenthesized_expression":
        node = node.named_children[0]
    return node


def statements_in(body: Node) -> list[Node]:
    is_block = body.type in ("compound_statement", "translation_unit")
    return (
        [each for each in body.named_children if is_statement(each) and compact(each) != ";"]
        if is_block
        else [body]
    )


def body_of(node: Node) -> Node:
    return node.child_by_field_name("body") or node.child_by_field_name("consequence") or node


def condition_of(node: Node) -> Node | None:
    condition = node.child_by_field_name("condition")
    return (condition.child_by_field_name("value") or bare(condition)) if condition else None


def neighbour(statement: Node, step: int) -> Node | None:
    siblings = statements_in(statement.parent) if statement.parent else []
    index = siblings.index(statement) + step if statement in siblings else -1
    return siblings[index] if 0 <= index < len(siblings) else None


def outward(node: Node, *types: str) -> Iterator[Node]:
    """The ancestors of these types within the node's function."""
    for each in ancestors(node):
        if each.type in FUNCTIONS:
            return
        if each.type in types:
            yield each


def syncs_in(node: Node) -> list[Node]:
    return [call for call in walk(node, "call_expression") if _SYNC.match(callee_of(call))]


def is_sync(statement: Node | None) -> bool:
    return bool(statement and statement.type == "expression_statement" and syncs_in(statement))


def index_of(subscript: Node) -> Node:
    return (
        bare(subscript.children[-1].named_children[0]) if subscript.children[-1].named_children else subscript
    )


def root_name(node: Node) -> str:
    """`a` in `a.b[i][j]`."""
    return text_of(next(walk(node, "identifier"), None))


def elements(node: Node) -> list[Node]:
    """Whole subscripts: `a[i][j]`, but not its `a[i]`."""
    return [
        each
        for each in walk(node, "subscript_expression")
        if not (each.parent and each.parent.type == each.type)
    ]


def targets(node: Node) -> list[Node]:
    """What it assigns to, or increments."""
    changes = walk(node, "assignment_expression", "update_expression")
    return [bare(each.child_by_field_name("left") or each.named_children[0]) for each in changes]


def _scope(node: Node) -> Node:
    return enclosing(node, "function_definition") or [node, *ancestors(node)][-1]


def _derived(scope: Node, seeds: set[str], source: re.Pattern[str] | None = None) -> frozenset[str]:
    definitions = [(declared_name(each), each.children[-1]) for each in walk(scope, "init_declarator")]
    definitions += [
        (text_of(each.children[0]), each.children[-1])
        for each in walk(scope, "assignment_expression")
        if each.children[0].type == "identifier"
    ]
    for name, value in definitions * 2:
        text = text_of(value)
        if (source and source.search(text)) or seeds.intersection(re.findall(r"\w+", text)):
            seeds.add(name)
    return frozenset(seeds)


@lru_cache(maxsize=64)
def _per_thread_names(scope: Node) -> frozenset[str]:
    return _derived(scope, set(), _THREAD)


def varies_by_thread(node: Node | None) -> bool:
    text = text_of(node)
    return bool(
        node
        and (_THREAD.search(text) or _per_thread_names(_scope(node)).intersection(re.findall(r"\w+", text)))
    )


def is_divergent(node: Node) -> bool:
    """May some threads of a block reach it while others do not?"""
    return any(
        varies_by_thread(condition_of(each))
        for each in outward(node, "if_statement", "for_statement", "while_statement")
    )


@lru_cache(maxsize=64)
def shared_names(function: Node) -> frozenset[str]:
    """Its shared arrays, pointers into them, and volatile pointers."""
    declarations = walk(function, "declaration", "parameter_declaration")
    marked = (
        each
        for each in declarations
        if re.search(r"\b(__shared__|volatile)\b", text_of(each).partition("=")[0])
    )
    names = {
        declared_name(declarator)
        for each in marked
        for declarator in each.children_by_field_name("declarator")
    }
    pointers = (
        each for each in walk(function, "init_declarator") if each.children[0].type == "pointer_declarator"
    )
    return frozenset(
        names
        | {declared_name(each) for each in pointers if names.intersection(re.findall(r"\w+", text_of(each)))}
    )


def element_type(element: Node) -> str:
    """As declared, if that is in sight."""
    is_plain = not any(True for _ in walk(element.children[0], "field_expression"))
    for each in walk(_scope(element), "declaration", "parameter_declaration") if is_plain else ():
        for declarator in each.children_by_field_name("declarator"):
            is_array = any(True for _ in walk(declarator, "array_declarator", "pointer_declarator"))
            if (
                is_array
                and declared_name(declarator) == root_name(element)
                and (name := text_of(each.child_by_field_name("type"))) != "auto"
            ):
                return name
    return f"decltype(+{text_of(element)})"


def unused_name(near: Node, wanted: str) -> str:
    return name_not_in(text_of(_scope(near)), wanted)


def name_not_in(code: str, wanted: str) -> str:
    taken = set(re.findall(r"\w+", code))
    return next(name for name in chain([wanted], (f"{wanted}{n}" for n in count(2))) if name not in taken)


def operand(node: Node) -> str:
    """Its text, safe to put beside any operator."""
    is_atom = node.type in (
        "identifier",
        "number_literal",
        "call_expression",
        "subscript_expression",
        "field_expression",
        "parenthesized_expression",
    )
    return text_of(node) if is_atom else f"({text_of(node)})"
