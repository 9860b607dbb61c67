"""Makes all threads read their neighbours' values before any writes its own.

Matches: one statement that reads another element of the array that it writes, as in a scan or a stencil.
Does: computes the new value into a variable, waits, then stores it.
Why: a neighbour may already have stored its new value. No barrier outside the statement can prevent that.
"""

from collections.abc import Iterator

from kbisect.code.source import LOOPS
from kbisect.repair.structure import (
    body_of,
    compact,
    condition_of,
    element_type,
    elements,
    is_sync,
    neighbour,
    operand,
    outward,
    root_name,
    shared_names,
    statements_in,
    unused_name,
    varies_by_thread,
)
from kbisect.rules import Edit, Editor, Node, Problem, Sighting, Source, barriers_for, text_of, walk

COST = 30


def propose(problem: Problem) -> Iterator[list[Edit]]:
    for place in problem.statements:
        if _neighbours(place.statement):
            for barrier in barriers_for(problem, place.statement):
                yield _split(place.editor, place.statement, barrier)


def scan(source: Source, function: Node) -> Iterator[Sighting]:
    for statement in walk(function, "expression_statement") if shared_names(function) else ():
        for other in _neighbours(statement):
            target = statement.children[0].children[0]
            # `s[i + k]` under `i < k` reads the half that nobody writes; `s[i - k]` under `i >= k` does not.
            own, index = compact(target.children[-1])[1:-1], compact(other.children[-1])[1:-1]
            guards = [compact(condition_of(each)) for each in outward(statement, "if_statement")]
            is_sparse = any(sign in guard for guard in guards for sign in ("%", "&", "==")) or not all(
                f"{own}>" in guard for guard in guards
            )
            if (
                root_name(target) in shared_names(function)
                and varies_by_thread(target)
                and index.startswith(f"{own}-")
                and not is_sparse
            ):
                yield Sighting(
                    statement,
                    f"`{root_name(target)}` is updated in place from a neighbour's element",
                    _split(Editor(source), statement, "__syncthreads();"),
                )


def _neighbours(statement: Node) -> list[Node]:
    change = statement.children[0]
    if (
        statement.type != "expression_statement"
        or change.type != "assignment_expression"
        or change.children[0].type != "subscript_expression"
    ):
        return []
    target = change.children[0]
    return [
        each
        for each in elements(change.children[-1])
        if root_name(each) == root_name(target) and compact(each) != compact(target)
    ]


def _split(editor: Editor, statement: Node, barrier: str) -> list[Edit]:
    target, operator, value = (
        statement.children[0].children[0],
        text_of(statement.children[0].children[1]),
        statement.children[0].children[-1],
    )
    result = text_of(value) if operator == "=" else f"{text_of(target)} {operator[:-1]} {operand(value)}"
    name, kind, whole = unused_name(statement, "updated"), element_type(target), statement
    conditions: list[Node | None] = []
    for branch in outward(statement, "if_statement", *LOOPS):
        if (
            branch.type != "if_statement"
            or statements_in(body_of(branch)) != [whole]
            or branch.child_by_field_name("alternative")
        ):
            break
        whole, conditions = branch, [condition_of(branch), *conditions]
    store = f"{text_of(target)} = {name};"
    if not conditions:
        lines = [f"const {kind} {name} = {result};", barrier, store]
    else:
        guard = " && ".join(
            text_of(each) if len(conditions) == 1 else operand(each) for each in conditions if each
        )
        lines = [
            f"{kind} {name}{{}};",
            *editor.guarded(guard, [f"{name} = {result};"]),
            barrier,
            *editor.guarded(guard, [store]),
        ]
    return editor.replace(
        whole,
        lines if is_sync(neighbour(whole, 1)) or _loop_starts_with_barrier(whole) else [*lines, barrier],
    )


def _loop_starts_with_barrier(statement: Node) -> bool:
    loop = next(outward(statement, *LOOPS), None)
    body = statements_in(body_of(loop)) if loop else []
    return bool(loop and body[-1] == statement and is_sync(body[0]) and is_sync(neighbour(loop, 1)))
