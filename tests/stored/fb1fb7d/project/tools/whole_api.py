"""Flags every shared array, with all that the rule API offers at hand."""

from kbisect.rules import (
    Cause,
    Edit,
    Editor,
    Gap,
    Node,
    Place,
    Problem,
    Sighting,
    Source,
    arguments_of,
    at_end_of,
    barriers_for,
    callee_of,
    gaps,
    has_barrier,
    loops_around,
    text_of,
    walk,
)

VERSION = 1
COST = 1


def propose(problem):
    """It proposes nothing for this project, but raises if a name has lost its meaning."""
    assert isinstance(problem, Problem)
    assert (problem.hazard.cause, problem.reach in ("warp", "block")) == (Cause.RACE, True)
    assert isinstance(problem.hazard.kind, str)
    assert sorted(place.action for place in problem.statements) == ["read", "write"]
    for place in problem.statements:
        assert isinstance(place, Place) and isinstance(place.source, Source)
        assert isinstance(place.function, Node) and isinstance(place.editor, Editor)
        editor, statement = place.editor, place.statement
        assert editor.lines_of(statement) == [text_of(statement)]
        edits = [
            *editor.insert_after(statement, [";"]),
            *editor.replace(statement, [";"]),
            *editor.remove(statement),
            editor.replace_text(statement, ";"),
        ]
        assert all(isinstance(edit, Edit) for edit in edits)
        assert not [(callee_of(each), arguments_of(each)) for each in walk(statement, "call_expression")]
    [gap] = gaps(problem)
    assert isinstance(gap, Gap) and gap.starts_with_write and not has_barrier(gap)
    assert gap.upper.start_byte < gap.lower.start_byte
    assert "__syncthreads();" in barriers_for(problem, gap.lower)
    for loop in loops_around(problem):
        yield at_end_of(gap.editor, loop, "BLOCK_SYNC();")


def scan(source, function):
    for node in walk(function, "declaration"):
        if "__shared__" in text_of(node):
            yield Sighting(node, "A shared array.", [], cause=Cause.RACE)
