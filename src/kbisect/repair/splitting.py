"""Parts a step that reads its neighbours' elements and writes its own, so that a barrier can go between."""

from collections.abc import Iterator

from tree_sitter import Node

from kbisect.code.source import LOOPS, ancestors, contains, declared_name, enclosing, text_of, walk
from kbisect.repair.edits import Editor
from kbisect.repair.expression import Expression, condition_of
from kbisect.repair.structure import BRANCHES, is_loop, name_not_in, scope_of, words_in


def neighbours(node: Node) -> list[Expression]:
    own = _own_elements(node)
    arrays = set(map(_array_of, own))
    texts = {each.compact for element in own for each in element.elements}
    return [
        each for each in Expression(node).elements if _array_of(each) in arrays and each.compact not in texts
    ]


def _array_of(element: Expression) -> str:
    return element.compact.partition("[")[0]


def reading_first(editor: Editor, step: Node, barrier: str) -> list[str]:
    """Nothing if it reads no neighbour, or if its reads cannot go first."""
    if not (reads := neighbours(step)) or not can_read_first(step):
        return []
    lines, names = list[str](), dict[str, str]()
    # A macro's variable must not hide one of its arguments.
    taken = editor.source.data.decode(errors="replace") if editor.source.macro else text_of(scope_of(step))
    for read in reads:
        if read.compact not in names:
            name = names[read.compact] = name_not_in(" ".join([taken, *names.values()]), "theirs")
            if conditions := _conditions(read, step):
                load = editor.guarded(" && ".join(conditions), [f"{name} = {read};"])
                lines += [f"{read.element_type} {name}{{}};", *load]
            else:
                lines.append(f"const auto {name} = {read};")
    body = "\n".join(editor.lines_of(step))
    for read in sorted(reads, key=lambda each: -len(str(each))):
        body = _replaced(body, str(read), names[read.compact])
    return [*lines, barrier, *body.split("\n")]


def _replaced(text: str, old: str, new: str) -> str:
    first, *rest = text.split(old)
    for piece in rest:
        first += (old if first[-1:].isalnum() or first.endswith(("_", ".", "->")) else new) + piece
    return first


def _own_elements(node: Node) -> list[Expression]:
    """Those that it assigns to or, in a call that stands alone, is given first."""
    own = [
        each
        for target in Expression(node).targets
        for each in target.elements[:1]
        if each.name == target.name
    ]
    for statement in walk(node, "expression_statement"):
        if (call := Expression(statement.children[0])).node.type == "call_expression":
            own += [each.bare for each in call.operands[:1] if each.bare.index]
    return own


def can_read_first(step: Node) -> bool:
    """Would each read give the same at the step's start? It would not after a store to its array."""
    if any(walk(step, *BRANCHES)) or any(map(is_loop, walk(step, *LOOPS))):
        return False
    changes = [*Expression(step).targets, *_own_elements(step)]
    declared = set(map(declared_name, walk(step, "init_declarator")))
    guards: dict[str, list[str]] = {}
    arrays = {each.name for each in _own_elements(step)}
    # One that is no step itself may store anywhere.
    calls = [
        each.node
        for each in map(Expression, walk(step, "call_expression"))
        if each.has_effects and not each.elements
    ]
    for read in neighbours(step):
        conditions = _conditions(read, step)
        first = guards.setdefault(read.compact, conditions)
        inputs = words_in(read.node) | {
            word for each, _ in _tests(read, step) for word in words_in(each.node)
        }
        done = {each.name for each in changes if _end_of_statement(each.node) <= read.node.start_byte}
        if conditions[: len(first)] != first or read.has_effects or words_in(read.node) & done:
            return False
        if _may_be_changed(read, is_constant=not conditions):
            return False
        if any(_end_of_statement(each) <= read.node.start_byte for each in calls):
            return False
        if inputs & (declared | (done - arrays)) or any(each.has_effects for each, _ in _tests(read, step)):
            return False
    return True


def _may_be_changed(read: Expression, is_constant: bool) -> bool:
    """As in `swap(s[i], s[j])`, where a copy will not do. A constant copy would not compile there."""
    holder = read.node.parent
    if holder and holder.type == "argument_list":
        statement = holder.parent and holder.parent.parent
        return not is_constant and bool(statement and statement.type == "expression_statement")
    return bool(holder and holder.type == "pointer_expression")


def _end_of_statement(node: Node) -> int:
    return (enclosing(node, "expression_statement", "declaration") or node).end_byte


def _conditions(read: Expression, step: Node) -> list[str]:
    """Those that keep it within its array. One that looks at the changing data cannot be asked ahead."""
    arrays = {each.name for each in _own_elements(step)}
    tests = [each for each in _tests(read, step) if not any(one.name in arrays for one in each[0].elements)]
    return [
        f"!{test.enclosed}" if not holds else test.enclosed if tests[1:] else str(test)
        for test, holds in reversed(tests)
    ]


def _tests(read: Expression, step: Node) -> Iterator[tuple[Expression, bool]]:
    """What is asked on the way to it, innermost first, and the answer that leads there."""
    inner = read.node
    for outer in ancestors(inner):
        if not contains(step, outer):
            return
        operator, part = Expression(outer).operator, outer.child_by_field_name
        if outer.type in ("if_statement", "conditional_expression") and inner != part("condition"):
            yield from _parts(condition_of(outer), inner == part("consequence"))
        elif operator in ("&&", "||") and inner == part("right"):
            yield from _parts(Expression(outer).operands[0], operator == "&&")
        inner = outer


def _parts(test: Expression, holds: bool) -> Iterator[tuple[Expression, bool]]:
    if test.bare.operator == ("&&" if holds else "||"):
        for each in reversed(test.bare.operands):
            yield from _parts(each, holds)
    else:
        yield test.bare, holds
