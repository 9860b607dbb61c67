"""Seeds faults into CUDA C++ and Triton source: every one of a kind that the text allows, one at a time."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from kbisect.code.source import Source, arguments_of, callee_of, declared_name, line_of, text_of, walk

KINDS = ("barrier", "guard", "off-by-one", "mask", "fill", "atomic")

_BARRIERS = ("__syncthreads", "__syncwarp", "sync")
_THREAD = ("threadIdx", "thread_rank")
_LOADS = ("subscript_expression", "pointer_expression")
_EXITS = ("return_statement", "continue_statement", "break_statement")
_ORDERS = ("<", "<=", ">", ">=")
_ATOMIC = re.compile(r"atomic([A-Za-z]+)(?:_block|_system)?")
_UPDATES = {
    "Add": "{0} += {1}",
    "Sub": "{0} -= {1}",
    "And": "{0} &= {1}",
    "Or": "{0} |= {1}",
    "Xor": "{0} ^= {1}",
    "Max": "{0} = max({0}, {1})",
    "Min": "{0} = min({0}, {1})",
    "Exch": "{0} = {1}",
    "Inc": "{0} = {0} >= ({1}) ? 0 : {0} + 1",
    "Dec": "{0} = {0} == 0 || {0} > ({1}) ? ({1}) : {0} - 1",
    "CAS": "{0} = {0} == ({1}) ? ({2}) : {0}",
}
_TRITON_UPDATES = {
    "atomic_add": "{old} + ({new})",
    "atomic_and": "{old} & ({new})",
    "atomic_or": "{old} | ({new})",
    "atomic_xor": "{old} ^ ({new})",
    "atomic_max": "{tl}.maximum({old}, {new})",
    "atomic_min": "{tl}.minimum({old}, {new})",
    "atomic_xchg": "{new}",
}
_UNFILLED = {"zeros": "empty", "zeros_like": "empty_like", "new_zeros": "new_empty"}


@dataclass(frozen=True)
class Fault:
    kind: str
    line: int
    subject: str  # the code that is removed or changed
    data: bytes  # the whole file, with the fault


def faults_in(path: Path, data: bytes) -> list[Fault]:
    found = _Python(data).faults() if path.suffix == ".py" else _Cuda(path, data).faults()
    return sorted(found, key=lambda each: each.line)


def _without(data: bytes, start: int, end: int) -> bytes:
    """A statement that stands alone takes its lines with it."""
    before, after = data[:start].rstrip(b" \t"), data[end:].lstrip(b" \t\r")
    if before.endswith(b"\n") and after.startswith(b"\n"):
        return before + after[1:]
    return data[:start] + data[end:]


def _field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child, f"{node.type} has no {name}"
    return child


def _parts(node: Node) -> list[Node]:
    return [each for each in node.named_children if each.type != "comment"]


def _bare(node: Node) -> Node:
    while node.type in ("parenthesized_expression", "condition_clause"):
        node = _parts(node)[-1]
    return node


def _operator(node: Node) -> str:
    return text_of(node.child_by_field_name("operator"))


def _terms(node: Node, joint: str) -> Iterator[Node]:
    """With their own parentheses."""
    if _operator(inner := _bare(node)) == joint:
        yield from _terms(_field(inner, "left"), joint)
        yield from _terms(_field(inner, "right"), joint)
    else:
        yield node


def _mentions(node: Node, names: set[str]) -> bool:
    """What is loaded is data, and no index, wherever it is loaded from."""
    if node.type in _LOADS:
        return False
    if node.type.endswith("identifier") and text_of(node) in names:
        return True
    return any(_mentions(each, names) for each in node.named_children)


def _thread_indices(function: Node) -> set[str]:
    """The names whose values are computed from the thread's number."""
    sets = [(declared_name(each), _field(each, "value")) for each in walk(function, "init_declarator")]
    for each in walk(function, "assignment_expression"):
        sets.append((text_of(_field(each, "left")), _field(each, "right")))
    names = set(_THREAD)
    while new := {name for name, value in sets if _mentions(value, names)} - names:
        names |= new
    return names


def _declared(node: Node) -> list[str]:
    declarations = walk(node, "declaration", "parameter_declaration")
    return [
        declared_name(name) for each in declarations for name in each.children_by_field_name("declarator")
    ]


class _Cuda:
    def __init__(self, path: Path, data: bytes) -> None:
        self.data, self.source = data, Source(path, data)

    def faults(self) -> Iterator[Fault]:
        for statement in walk(self.source.root, "expression_statement"):
            if any(callee_of(each).startswith("cudaMemset") for each in walk(statement, "call_expression")):
                yield self._removal("fill", statement)
        for function in self.source.device_functions:
            yield from self._statements(function)
            yield from self._guards(function)

    def _change(self, kind: str, subject: Node, node: Node, text: str) -> Fault:
        data = self.data[: node.start_byte] + text.encode() + self.data[node.end_byte :]
        return Fault(kind, line_of(subject), text_of(subject), data)

    def _removal(self, kind: str, statement: Node, subject: Node | None = None) -> Fault:
        subject = subject or statement
        if statement.parent and not statement.parent.type.startswith(("compound_", "preproc_")):
            return self._change(kind, subject, statement, "{}")
        data = _without(self.data, statement.start_byte, statement.end_byte)
        return Fault(kind, line_of(subject), text_of(subject), data)

    def _statements(self, function: Node) -> Iterator[Fault]:
        declarations = walk(function, "declaration")
        shared = {name for each in declarations if "__shared__" in text_of(each) for name in _declared(each)}
        for statement in walk(function, "expression_statement"):
            for action in _parts(statement):
                name = callee_of(action) if action.type == "call_expression" else ""
                if name in _BARRIERS:
                    yield self._removal("barrier", statement)
                elif (atomic := _ATOMIC.fullmatch(name)) and atomic[1] in _UPDATES:
                    yield self._change("atomic", action, action, self._plain(action, atomic[1]))
                elif _operator(action) == "=" and self._is_fill(action, shared):
                    yield self._removal("fill", statement)

    @staticmethod
    def _plain(call: Node, operation: str) -> str:
        pointer, *values = arguments_of(call)
        if _operator(pointer) == "&":
            target = text_of(_field(pointer, "argument"))
        else:
            target = f"*{text_of(pointer)}" if pointer.type == "identifier" else f"*({text_of(pointer)})"
        return _UPDATES[operation].format(target, *map(text_of, values))

    @staticmethod
    def _is_fill(assignment: Node, shared: set[str]) -> bool:
        """Any number into a shared variable, or zero through a pointer, which may lead to one."""
        target, value = _field(assignment, "left"), _field(assignment, "right")
        if value.type != "number_literal":
            return False
        if text_of(next(walk(target, "identifier"), None)) in shared:
            return True
        return target.type in _LOADS and not re.search("[1-9]", text_of(value))

    def _guards(self, function: Node) -> Iterator[Fault]:
        indices = _thread_indices(function)
        for guard in walk(function, "if_statement", "conditional_expression"):
            body, other = _field(guard, "consequence"), guard.child_by_field_name("alternative")
            if other and (guard.type == "if_statement" or not any(walk(body, *_LOADS))):
                continue
            condition = _bare(_field(guard, "condition"))
            statements = _parts(body) if body.type == "compound_statement" else [body]
            joint = "||" if _operator(condition) == "||" else "&&"
            # Such a condition names the threads that are out of bounds, and not those within.
            excludes = joint == "||" or (len(statements) == 1 and statements[0].type in _EXITS)
            terms = list(_terms(condition, joint))
            for term in terms:
                test = _bare(term)
                if _operator(test) not in _ORDERS:
                    continue
                if _mentions(_field(test, "left"), indices) == _mentions(_field(test, "right"), indices):
                    continue
                if rest := [each for each in terms if each != term]:
                    kept = (
                        text_of(_bare(rest[0])) if len(rest) == 1 else f" {joint} ".join(map(text_of, rest))
                    )
                    yield self._change("guard", test, condition, kept)
                elif excludes:
                    yield self._removal("guard", guard, test)
                else:
                    yield self._change("guard", test, guard, self._unwrapped(guard, body, function))
                wider = {"<=": "<", ">=": ">"} if excludes else {"<": "<=", ">": ">="}
                if _operator(test) in wider:
                    yield self._change("off-by-one", test, _field(test, "operator"), wider[_operator(test)])

    @staticmethod
    def _unwrapped(guard: Node, body: Node, function: Node) -> str:
        """Braces would show where the guard was, so they stay only if they are needed."""
        if body.type != "compound_statement" or not guard.parent or guard.parent.type != "compound_statement":
            return text_of(body)
        if not body.named_children or any(_declared(function).count(each) > 1 for each in _declared(body)):
            return text_of(body)
        depth = max(body.named_children[0].start_point[1] - guard.start_point[1], 0)
        return re.sub(rf"\n[ \t]{{{depth}}}", "\n", text_of(body)[1:-1].strip())


def _factors(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd):
        return _factors(node.left) + _factors(node.right)
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) else [node]


class _Python:
    def __init__(self, data: bytes) -> None:
        self.data, self.tree = data, ast.parse(data)
        self.lines = data.splitlines(keepends=True)

    def faults(self) -> Iterator[Fault]:
        functions = (each for each in ast.walk(self.tree) if isinstance(each, ast.FunctionDef))
        kernels = [each for each in functions if any("jit" in ast.unparse(d) for d in each.decorator_list)]
        for kernel in kernels:
            yield from self._masks(kernel)
            yield from self._statements(kernel)
        on_device = {node for kernel in kernels for node in ast.walk(kernel)}
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(func=ast.Attribute(value=owner, attr=name)) if name in _UNFILLED:
                    if node not in on_device:
                        yield self._change("fill", node, node.func, f"{self._text(owner)}.{_UNFILLED[name]}")

    def _span(self, node: ast.expr) -> tuple[int, int]:
        first, last = (
            sum(map(len, self.lines[: (line or 1) - 1])) for line in (node.lineno, node.end_lineno)
        )
        return first + node.col_offset, last + (node.end_col_offset or 0)

    def _text(self, node: ast.expr) -> str:
        return self.data[slice(*self._span(node))].decode()

    def _change(self, kind: str, subject: ast.expr, node: ast.expr, text: str) -> Fault:
        start, end = self._span(node)
        data = self.data[:start] + text.encode() + self.data[end:]
        return Fault(kind, subject.lineno, self._text(subject), data)

    def _masks(self, kernel: ast.FunctionDef) -> Iterator[Fault]:
        masks = []
        for call in (each for each in ast.walk(kernel) if isinstance(each, ast.Call)):
            if own := [each.value for each in call.keywords if each.arg == "mask"]:
                masks += own
                kept = [each for each in call.keywords if each.arg not in ("mask", "other")]
                yield self._change("mask", call, call, ast.unparse(ast.Call(call.func, call.args, kept)))
        names = {each.id for mask in masks for each in _factors(mask) if isinstance(each, ast.Name)}
        for node in ast.walk(kernel):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names:
                masks.append(node.value)
        for mask in masks:
            for term in terms if len(terms := _factors(mask)) > 1 else ():
                rest = [ast.unparse(each) for each in terms if each is not term]
                text = rest[0] if len(rest) == 1 else " & ".join(f"({each})" for each in rest)
                yield self._change("mask", term, mask, text)

    def _statements(self, kernel: ast.FunctionDef) -> Iterator[Fault]:
        for node in ast.walk(kernel):
            match node:
                case ast.Expr(ast.Call(func=ast.Attribute(attr="debug_barrier")) as call):
                    data = _without(self.data, *self._span(call))
                    try:
                        ast.parse(data)
                    except SyntaxError:  # it was all of a block
                        yield self._change("barrier", call, call, "pass")
                    else:
                        yield Fault("barrier", call.lineno, self._text(call), data)
                case ast.Expr(ast.Call(func=ast.Attribute(value=tl, attr=name)) as call):
                    if name in _TRITON_UPDATES:
                        yield self._change("atomic", call, call, self._plain(call, self._text(tl), name))

    def _plain(self, call: ast.Call, tl: str, name: str) -> str:
        given = dict(zip(("pointer", "val", "mask"), map(self._text, call.args), strict=False))
        given |= {each.arg or "": self._text(each.value) for each in call.keywords}
        pointer, mask = given["pointer"], f", mask={given['mask']}" if "mask" in given else ""
        value = _TRITON_UPDATES[name].format(tl=tl, old=f"{tl}.load({pointer}{mask})", new=given["val"])
        return f"{tl}.store({pointer}, {value}{mask})"
