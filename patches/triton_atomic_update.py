"""Makes a Triton kernel's update of memory that others update too atomic.

Matches: a store of what was loaded from the same address, combined with something else by +, -, &, |, ^,
maximum or minimum, in one statement or through variables. Both accesses of the race must be in such updates.
Does: calls tl.atomic_add, tl.atomic_max or the like with the store's mask, and drops the load.
Why: two programs that load the same old value both store to it, and one update is lost.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kbisect.rules import Edit, Problem

if TYPE_CHECKING:
    from kbisect.rules import TritonCall, TritonStatement

    Changes = dict[TritonStatement, list[TritonStatement | str]]

COST = 15
HANDLES = ("race",)

_OPERATORS = {ast.Add: "add", ast.Sub: "add", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_SIGNS = {"add": "+", "and": "&", "or": "|", "xor": "^"}
_EXTREMES = {"maximum": "max", "minimum": "min"}
_HINTS = {"cache_modifier", "eviction_policy", "volatile"}
_KEEPS_THE_VALUE = re.compile(r"\.(b?float(16|32|64)|element_ty|dtype)$")  # of a cast, but for rounding


@dataclass
class Term:
    """What is combined with the old value."""

    at: TritonStatement
    part: ast.expr
    is_subtracted: bool = False


@dataclass
class Update:
    loader: TritonStatement
    load: TritonCall
    storer: TritonStatement
    store: TritonCall
    between: list[TritonStatement]
    steps: list[TritonStatement] = field(default_factory=list)  # the assignments that hand the value on
    carriers: dict[TritonStatement, str] = field(default_factory=dict)  # in what each statement gets it
    operators: set[str] = field(default_factory=set)
    terms: list[Term] = field(default_factory=list)
    accumulates: bool = False  # in a loop, a branch or a product, so the steps have to stay
    mask: str | None = None
    guard: TritonStatement | None = None  # as in `if new > old:`, which the atomic replaces

    @property
    def passed(self) -> list[TritonStatement]:
        """What else happens between the load and the store."""
        return [each for outer in self.between for each in outer.within if each not in self.steps]


def propose(problem: Problem) -> Iterator[list[Edit]]:
    racing = problem.triton_statements
    if not racing or len({each.path for each in racing}) > 1 or not racing[0].spelling("atomic_add"):
        return
    statements = dict.fromkeys(each for place in racing for each in place.in_function)
    updates = [
        update
        for storer in statements
        for update in _updates(storer)
        if update.loader in racing or update.storer in racing
    ]
    covered = {each for update in updates for each in (update.loader, update.storer)}
    # Updates by different operators have no one result, whatever makes them indivisible.
    if covered.issuperset(racing) and len({each for update in updates for each in update.operators}) == 1:
        changes = [_made_atomic(each) for each in updates]
        merged = {old: new for each in changes for old, new in each.items()}
        if all(changes) and len(merged) == sum(map(len, changes)):
            yield racing[0].rewrite(merged)


def _updates(storer: TritonStatement) -> Iterator[Update]:
    """From the nearest load of that address which runs once for each store."""
    if len(storer.stores) != 1 or storer.is_loop:
        return
    [store] = storer.stores
    between: list[TritonStatement] = []
    address, tensor = storer.value_of(store.pointer), storer.tensor_of(store.pointer)
    for loader in filter(None, (storer, storer.guard, *_above(storer))):
        for load in (each for each in loader.loads if loader.value_of(each.pointer) == address):
            update = Update(loader, load, storer, store, between)
            is_update = _is_plain(update) and _follow(update) and len(update.operators) == 1
            # A step of a scan takes in a neighbour, which no atomic holds still.
            if is_update and all(tensor not in term.at.tensors_behind(term.part) for term in update.terms):
                yield update
            return
        if loader not in (storer, storer.guard):
            if any(_may_write(each, address, tensor) for each in loader.within):
                return
            between.insert(0, loader)


def _above(statement: TritonStatement) -> Iterator[TritonStatement]:
    for level in (statement, *statement.around):
        if level.is_loop:
            return
        yield from reversed(level.block[: level.block.index(level)])


def _may_write(statement: TritonStatement, address: str, tensor: str) -> bool:
    for call in (each for each in statement.nodes if isinstance(each, ast.Call)):
        given = [*call.args, *(each.value for each in call.keywords)]
        if (operation := statement.operation(call)) is None:  # a helper
            if tensor in map(statement.tensor_of, given):
                return True
        elif operation != "load" and address in map(statement.value_of, given):
            return True
    return False


def _is_plain(update: Update) -> bool:
    """An atomic takes no block pointer. Where only the load is masked, the store overwrites."""
    load, store = update.load.arguments, update.store.arguments
    if (load.keys() | store.keys()) - _HINTS - {"pointer", "value", "mask", "other"}:
        return False
    loaded, stored = (
        set(at.operands(arguments["mask"], ast.BitAnd) if "mask" in arguments else ())
        for at, arguments in ((update.loader, load), (update.storer, store))
    )
    return loaded <= stored


def _follow(update: Update) -> bool:
    """Traces the old value from the load to the store. False if it gets there in any other way."""
    carrier, storer = ast.unparse(update.load.node), update.storer
    is_direct = update.loader in (storer, storer.guard)
    for outer in [] if is_direct else [update.loader, *update.between]:
        for each in outer.within:
            name, value = each.assignment or (None, None)
            if name and value and _peel(update, each, value, carrier):
                if each != outer and name != carrier:
                    return False
                update.steps.append(each)
                update.accumulates |= each != outer
                update.carriers[each], carrier = carrier, name
            elif carrier in each.assigned:
                return False
    value, mask = update.store.arguments["value"], update.store.arguments.get("mask")
    update.mask = storer.text_of(mask) if mask else None
    update.carriers[storer] = carrier
    if not is_direct and update.loader not in update.steps:
        return False
    if update.loader != storer.guard and _peel(update, storer, value, carrier):
        asked = (each for each in storer.nodes if isinstance(each, ast.expr) and ast.unparse(each) == carrier)
        return all(each in ast.walk(value) for each in asked)
    return not update.operators and _is_conditional(update, value, carrier)


def _is_conditional(update: Update, value: ast.expr, carrier: str) -> bool:
    """Is the value stored only if it is beyond the old one, by an `if` or by the mask?"""
    storer, mask = update.storer, update.store.arguments.get("mask")
    tests: list[tuple[ast.expr, TritonStatement | None, str | None]] = []
    guard = storer if storer.is_plain_if else storer.guard
    if guard and isinstance(guard.tree, ast.If) and len(guard.tree.body) == 1:
        tests.append((guard.tree.test, guard, update.mask))
    if isinstance(mask, ast.BinOp) and isinstance(mask.op, ast.BitAnd):
        tests += [
            (mask.left, None, storer.text_of(mask.right)),
            (mask.right, None, storer.text_of(mask.left)),
        ]
    elif mask:
        tests.append((mask, None, None))
    for test, guard, rest in tests:
        if (operator := _extreme(test, ast.unparse(value), carrier)) and not _holds(value, carrier):
            update.operators, update.terms = {operator}, [Term(storer, value)]
            update.guard, update.mask, update.carriers[guard or storer] = guard, rest, carrier
            return not _holds(update.store.pointer, carrier) and (
                guard is not None or update.loader != storer.guard
            )
    return False


def _extreme(test: ast.expr, chosen: str, other: str) -> str | None:
    """What it comes to, to take `chosen` where the test holds and else `other`."""
    match test:
        case ast.Compare(left, [ast.Gt() | ast.GtE() | ast.Lt() | ast.LtE() as order], [right]):
            sides = (left, right) if isinstance(order, (ast.Gt, ast.GtE)) else (right, left)
            larger, smaller = map(ast.unparse, sides)
            return {(chosen, other): "max", (other, chosen): "min"}.get((larger, smaller))
    return None


def _holds(part: ast.expr, carrier: str) -> bool:
    return any(isinstance(each, ast.expr) and ast.unparse(each) == carrier for each in ast.walk(part))


def _peel(update: Update, at: TritonStatement, part: ast.expr, carrier: str) -> bool:
    """Is it the carrier of the old value, once, combined with other terms? Then those are noted."""
    if ast.unparse(part) == carrier:
        return True
    operator, operation, is_difference = None, at.operation(part), False
    match part:
        case ast.Call(ast.Attribute(inner, "to"), [kind], []) if _KEEPS_THE_VALUE.search(ast.unparse(kind)):
            return _peel(update, at, inner, carrier)
        case ast.BinOp(one, sign, other):
            operator, is_difference = _OPERATORS.get(type(sign)), isinstance(sign, ast.Sub)
        case ast.Call(ast.Name("max" | "min" as name), [one, other], []):
            operator = name
        case ast.Call(_, [one, other], []) if operation in _EXTREMES:
            operator = _EXTREMES[operation]
        case ast.Call(_, [test, one, other], []) if operation == "where":
            operator = _extreme(test, ast.unparse(one), ast.unparse(other))
        case ast.Call(_, [left, right, *rest], named) if operation == "dot":
            if sums := rest[:1] or [each.value for each in named if each.arg == "acc"]:
                operator, one, other = "add", sums[0], ast.Tuple([left, right])
    if not operator:
        return False
    for inner, term in [(one, other)] if is_difference else [(one, other), (other, one)]:
        if not _holds(term, carrier) and _peel(update, at, inner, carrier):
            update.operators.add(operator)
            update.terms.append(Term(at, term, is_difference))
            update.accumulates |= operation == "dot"
            return True
    return False


def _made_atomic(update: Update) -> Changes:
    """Nothing if the kernel could tell the difference."""
    loader, storer, steps = update.loader, update.storer, update.steps
    others = _other_uses(update)
    if not update.accumulates and _stand_still(update):
        removed: Changes = {each: [] for each in steps}
        call = _atomic(update, _operand(update))
        if not others:
            return removed | _instead_of_the_store(update, call)
        return _giving_the_old_value(update, others, call, removed)
    # The steps stay, and start from a value that counts for nothing.
    if others or update.guard or loader == storer:
        return {}
    call = _atomic(update, storer.text_of(update.store.arguments["value"]))
    restarted: Changes = {loader: [loader.with_text({update.load.node: _neutral(update)})]}
    return restarted | _instead_of_the_store(update, call)


def _other_uses(update: Update) -> list[tuple[TritonStatement, TritonStatement]]:
    """Of the values on the way: each user, with the step that it may get one from."""
    names = {name for each in update.steps for name in each.assigned}
    return [
        (user, step)
        for user in update.storer.in_function
        for name in user.used & names - {update.carriers.get(user)}
        for step in user.definitions(name)
        if step in update.steps
    ]


def _stand_still(update: Update) -> bool:
    """Are the terms of the steps worth the same at the store?"""
    return not any(
        each.assigned & _names(term.part)
        or (_touches_memory(term.at, term.part) and _touches_memory(each, each.tree))
        for term in update.terms
        for each in update.passed
        if each.line > term.at.line
    )


def _giving_the_old_value(
    update: Update, others: list[tuple[TritonStatement, TritonStatement]], call: str, removed: Changes
) -> Changes:
    """As for a ticket. An atomic has no `other`, and gives nothing that its mask leaves out."""
    loader, storer = update.loader, update.storer
    name, value = loader.assignment or (None, None)
    is_whole = value is update.load.node and not update.mask and isinstance(storer.tree, ast.Expr)
    if not is_whole or storer not in loader.block or any(step != loader for _, step in others):
        return {}
    if all(user.line > storer.line for user, _ in others):
        return removed | {storer: [f"{name} = {call}"]}
    needed = {
        name for each in (update.store.pointer, *(t.part for t in update.terms)) for name in _names(each)
    }
    is_known_early = (
        not any(_touches_memory(term.at, term.part) for term in update.terms) and name not in needed
    )
    if is_known_early and not any(
        each.assigned & needed or isinstance(each.tree, ast.Return) for each in update.passed
    ):
        return removed | {loader: [f"{name} = {call}"], storer: []}
    return {}


def _operand(update: Update) -> str:
    [operator], (first, *rest) = update.operators, update.terms
    text = _enclosed(first) if first.is_subtracted or rest else first.at.text_of(first.part)
    text = f"-{text}" if first.is_subtracted else text
    for term in rest:
        if operator in _SIGNS:
            text += f" {'-' if term.is_subtracted else _SIGNS[operator]} {_enclosed(term)}"
        else:
            text = f"{term.at.spelling(f'{operator}imum')}({text}, {_enclosed(term)})"
    return text


def _enclosed(term: Term) -> str:
    text = term.at.text_of(term.part)
    return f"({text})" if isinstance(term.part, (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp)) else text


def _neutral(update: Update) -> str:
    """For a maximum and the like, any value that the memory has had will do, if it is read atomically."""
    loader, load = update.loader, update.load
    pointer = _enclosed(Term(loader, load.pointer))
    if update.operators <= {"add", "xor"}:
        return f"{loader.spelling('zeros')}({pointer}.shape, {pointer}.dtype.element_ty)"
    mask = f", mask={loader.text_of(load.arguments['mask'])}" if "mask" in load.arguments else ""
    return f"{loader.spelling('atomic_add')}({loader.text_of(load.pointer)}, 0{mask})"


def _atomic(update: Update, operand: str) -> str:
    """In the store's own layout, with its comments, where the arguments allow."""
    [operator], storer, (store, arguments) = update.operators, update.storer, update.store
    name = str(storer.spelling(f"atomic_{operator}"))
    has_same_mask = update.mask == (storer.text_of(arguments["mask"]) if "mask" in arguments else None)
    if has_same_mask and len(store.args) in (2, 3) and all(each.arg == "mask" for each in store.keywords):
        return storer.with_text({store.func: name, arguments["value"]: operand}, within=store)
    mask = f", mask={update.mask}" if update.mask else ""
    return f"{name}({storer.text_of(arguments['pointer'])}, {operand}{mask})"


def _instead_of_the_store(update: Update, call: str) -> Changes:
    if update.guard:
        return {update.guard: [call]}
    return {update.storer: [update.storer.with_text({update.store.node: call})]}


def _names(part: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(part) if isinstance(each, ast.Name)}


def _touches_memory(at: TritonStatement, part: ast.AST) -> bool:
    """A helper may."""
    calls = (each for each in ast.walk(part) if isinstance(each, ast.Call))
    names = (
        at.operation(each) or ("to" if ast.unparse(each.func).endswith(".to") else "load") for each in calls
    )
    return any(name.startswith(("load", "store", "atomic", "debug_barrier")) for name in names)
