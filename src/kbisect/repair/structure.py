"""What Place, Expression and Editor need to know of a syntax tree's shape."""

import re
from functools import lru_cache
from itertools import chain, count

from tree_sitter import Node

from kbisect.code.source import ancestors, declared_name, enclosing, is_statement, text_of, walk

BLOCKS = ("compound_statement", "translation_unit")  # the second is a macro's body
THREAD = re.compile(r"\bthreadIdx\b|thread_rank|lane_?id", re.I)


def statements_in(body: Node) -> list[Node]:
    if body.type not in BLOCKS:
        return [body]
    return [each for each in body.named_children if is_statement(each) and text_of(each) != ";"]


def neighbour(statement: Node, step: int) -> Node | None:
    siblings = statements_in(statement.parent) if statement.parent else []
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
def per_thread_names(scope: Node) -> frozenset[str]:
    definitions = [(declared_name(each), each.children[-1]) for each in walk(scope, "init_declarator")]
    definitions += [
        (text_of(each.children[0]), each.children[-1])
        for each in walk(scope, "assignment_expression")
        if each.children[0].type == "identifier"
    ]
    names: set[str] = set()
    for name, value in definitions * 2:  # a loop can carry a value upward
        if THREAD.search(text_of(value)) or names & words_in(value):
            names.add(name)
    return frozenset(names)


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
