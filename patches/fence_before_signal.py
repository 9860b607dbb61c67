"""Makes a block's results visible to others before it signals that they are ready.

Matches: a race between blocks in which the write is followed by an atomic or a store to a flag.
Does: puts `__threadfence()` before the signal.
Why: without a fence, another block may see the flag before it sees the data.
"""

import re
from collections.abc import Iterator

from kbisect.repair.structure import root_name, shared_names, statements_in, targets
from kbisect.rules import Edit, Node, Problem, text_of, walk
from kbisect.source import contains

COST = 16


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for access in problem.hazard.accesses if problem.reach == "grid" else ():
        for place in problem.chain(access) if access.action != "read" else ():
            if not (function := place.function):
                continue
            later = (
                each
                for each in walk(function, "expression_statement", "declaration", "if_statement")
                if each.start_byte >= place.statement.end_byte
            )
            if signal := next((each for each in later if _signals(each, function)), None):
                is_beside = any(
                    contains(each, place.statement) for each in statements_in(signal.parent or signal)
                )
                after_write = place.editor.insert_after(place.statement, ["__threadfence();"])
                yield (
                    place.editor.insert_before(signal, ["__threadfence();"])
                    if is_beside and "__syncthreads" not in _between(place.statement, signal, function)
                    else after_write
                )
                yield place.editor.insert_before(signal, ["__threadfence();"])


def _between(first: Node, second: Node, function: Node) -> str:
    return text_of(function)[first.end_byte - function.start_byte : second.start_byte - function.start_byte]


def _signals(statement: Node, function: Node) -> bool:
    own = statement.child_by_field_name("condition") or statement
    is_volatile = any(
        root_name(each) in shared_names(function) or "volatile" in text_of(each) for each in targets(own)
    )
    return is_volatile or bool(re.search(r"\batomic[A-Z]", text_of(own)))
