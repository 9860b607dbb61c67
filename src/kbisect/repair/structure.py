"""What Place, Expression and Editor need to know of a syntax tree's shape."""

import re
from functools import lru_cache
from itertools import chain, count

from tree_sitter import Node

from kbisect.code.source import (
    LOOPS,
    ancestors,
    declared_name,
    enclosing,
    is_bare_macro,
    is_statement,
    text_of,
    walk,
)

CONDITIONALS = ("preproc_if", "preproc_ifdef")  # each is a statement of its block, and its own first branch
BRANCHES = (*CONDITIONALS, "preproc_elif", "preproc_elifdef", "preproc_else")
BLOCKS = ("compound_statement", "case_statement", *BRANCHES, "translation_unit")  # the last is a macro's body


@lru_cache(maxsize=256)
def statements_in(body: Node) -> tuple[Node, ...]:
    if body.type not in BLOCKS:
        return (body,)
    return tuple(
        each
        for each in body.named_children
        if (is_statement(each) and each.end_byte - each.start_byte > len(";"))
        or is_bare_macro(each)
        or (each.type in CONDITIONALS and through_branches(each))
    )


def through_branches(block: Node) -> list[Node]:
    """Its statements, with those of all the preprocessor's branches in place of each `#if`."""
    found = [
        inner
        for each in statements_in(block)
        for inner in (through_branches(each) if each.type in CONDITIONALS else [each])
    ]
    otherwise = block.child_by_field_name("alternative") if block.type in BRANCHES else None
    return found + (through_branches(otherwise) if otherwise else [])


def is_loop(node: Node) -> bool:
    """A macro's `do ... while (0)` is none."""
    test = text_of(node.child_by_field_name("condition")).strip("( )") if node.type == "do_statement" else ""
    return node.type in LOOPS and test not in ("0", "false")


def neighbour(statement: Node, step: int) -> Node | None:
    siblings = statements_in(statement.parent) if statement.parent else ()
    index = siblings.index(statement) + step if statement in siblings else -1
    return siblings[index] if 0 <= index < len(siblings) else None


def scope_of(node: Node) -> Node:
    """Its function, or else all that was parsed."""
    return enclosing(node, "function_definition") or [node, *ancestors(node)][-1]


def words_in(node: Node) -> set[str]:
    return set(re.findall(r"\w+", text_of(node)))


def name_not_in(code: str, wanted: str) -> str:
    taken = set(re.findall(r"\w+", code))
    return next(name for name in chain([wanted], (f"{wanted}{n}" for n in count(2))) if name not in taken)


@lru_cache(maxsize=64)
def shared_names(function: Node) -> frozenset[str]:
    names = {
        declared_name(declarator)
        for each in walk(function, "declaration", "parameter_declaration")
        if re.search(r"\b(__shared__|volatile)\b", text_of(each).partition("=")[0])
        for declarator in each.children_by_field_name("declarator")
    }
    pointers = {
        declared_name(each)
        for each in walk(function, "init_declarator")
        if each.children[0].type == "pointer_declarator" and names & words_in(each)
    }
    return frozenset(names | pointers)
