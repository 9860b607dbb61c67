"""The expressions of a Triton or Numba kernel as terms, with the values that one launch gives them."""

import ast
import re
from functools import cached_property
from math import inf

from kbisect.model import Launch
from kbisect.repair.python_statement import Statement
from kbisect.repair.terms import ANY, Check, Term, checks_in, joined, number, span_of

OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.And: "and",
    ast.Or: "or",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.USub: "neg",
    ast.Not: "not",
    ast.Invert: "not",
}
_KEEP_VALUE = ("to", "cast", "multiple_of", "max_contiguous", "max_constancy", "int32", "int64")
_BUILT_IN = re.compile(r"(?:.*\.)?(threadIdx|blockIdx|blockDim|gridDim)\.([xyz])")


class PythonTerms:
    def __init__(self, statement: Statement, launch: Launch) -> None:
        self.launch, self._first = launch, statement
        self._known: dict[tuple[int, int], Term] = {}

    def of(self, part: ast.expr, at: Statement) -> Term:
        """`part` is of that statement's tree."""
        if (key := (id(part), at.line)) not in self._known:
            self._known[key] = Term("unknown", ast.unparse(part), node=part)  # for one that depends on itself
            self._known[key] = self._made(part, at)
        return self._known[key]

    def checks_at(self, at: Statement) -> list[Check]:
        """Of the `if`s and loops around it, and of the jumps above it."""
        found: list[Check] = []
        for inner, outer in zip((at, *at.around), (*at.around, None), strict=True):
            for above in inner.block[: inner.block.index(inner)]:
                if _is_exit(above.tree) and isinstance(above.tree, ast.If):
                    found += checks_in(self.of(above.tree.test, above), False)
            if outer and isinstance(outer.tree, (ast.If, ast.While)) and inner in outer.body:
                found += checks_in(self.of(outer.tree.test, outer))
            elif outer and (ends := self._range(outer)) and isinstance(outer.tree, ast.For):
                found += checks_in(joined("<", self._counter(outer), ends[1]))
        return found

    @property
    def checks(self) -> list[Check]:
        """Those that the function makes anywhere."""
        return [
            check
            for each in self._first.in_function
            for node in each.nodes
            if isinstance(node, ast.Compare)
            for check in checks_in(self.of(node, each), not _is_exit(each.tree))
        ]

    @cached_property
    def parameters(self) -> dict[str, Term]:
        """A helper's are not known, and neither are Numba's."""
        kernel, function, arguments = self.launch.kernel, self._first.function, iter(self.launch.arguments())
        found: dict[str, Term] = {}
        for word in (
            kernel.signature.split() if kernel and function and function.name.value == kernel.name else ()
        ):
            name, sign, rest = re.split("([:=])", word, maxsplit=1)
            given = next(arguments, None) if sign == ":" else None
            if rest.startswith("*"):
                span = (
                    (given.allocation[0] - given.value, given.room or 0)
                    if given and given.allocation
                    else ANY
                )
                found[name] = Term("array", name, span=span, label=f"{name}:{rest}", node=given)
            elif sign == "=":
                found[name] = Term(
                    "given" if self._is_constant(name) else "argument", name, span=(int(rest),) * 2
                )
            else:
                found[name] = Term(
                    "argument", name, span=(given.value,) * 2 if given and rest[0] in "iu" else ANY
                )
        return found

    def variable(self, name: str, at: Statement) -> Term:
        found = at.definitions(name)
        above = [each for each in found if each.line < at.line]
        if not above:
            return self.parameters.get(name) or Term("given", name)
        latest = max(above, key=lambda each: each.line)
        if latest.is_loop:
            return self._counter(latest)
        value = (
            self._assigned(name, latest) if any(latest in each.block for each in (at, *at.around)) else None
        )
        for later in (each for each in found if each.line >= at.line):
            value = value and self._advanced(value, later)
        return Term("name", name, (value,)) if value else Term("unknown", name)

    def _is_constant(self, name: str) -> bool:
        function = self._first.module.function_at(self._first.line)
        declared = (each for each in (function.args.args if function else ()) if each.arg == name)
        return any(each.annotation and "constexpr" in ast.unparse(each.annotation) for each in declared)

    def _assigned(self, name: str, statement: Statement) -> Term | None:
        match statement.tree:
            case ast.AugAssign(_, operator, value) if type(operator) in OPERATORS:
                above = [each for each in statement.definitions(name) if each.line < statement.line]
                old = self._assigned(name, above[-1]) if above else self.parameters.get(name)
                return old and joined(OPERATORS[type(operator)], old, self.of(value, statement))
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                own = (value for each, value in zip(names, values, strict=False) if ast.unparse(each) == name)
                return next((self.of(each, statement) for each in own), None)
            case ast.Assign([ast.Tuple(names)], ast.Call(ast.Attribute(_, "grid"))):
                return self._place([ast.unparse(each) for each in names].index(name), name)
        return self.of(statement.assignment[1], statement) if statement.assignment else None

    def _advanced(self, start: Term, change: Statement) -> Term | None:
        """A pointer that each turn of a loop moves on."""
        loop, tree = next(iter(change.around), None), change.tree
        if not (
            loop
            and (ends := self._range(loop))
            and isinstance(tree, ast.AugAssign)
            and isinstance(tree.op, ast.Add)
        ):
            return None
        step, counter = self.of(tree.value, change), self._counter(loop)
        if ends[0].value != 0 or step.varies:
            return None
        if ends[2].value == 1 and ends[2].kind == "number":
            return joined("+", start, joined("*", counter, step))
        if step.text == ends[2].text:
            return joined("+", start, counter)
        rest = [each for each in step.parts if each.text != ends[2].text] if step.kind == "*" else []
        return joined("+", start, joined("*", counter, rest[0])) if len(rest) == 1 else None

    def _range(self, loop: Statement) -> tuple[Term, Term, Term] | None:
        match loop.tree:
            case ast.For(ast.Name(), ast.Call(callee, given)) if (
                ast.unparse(callee).endswith("range") and given
            ):
                ends = [self.of(each, loop) for each in given]
                start, stop, step, *_ = (
                    [number(0), *ends, number(1)] if len(ends) == 1 else [*ends, number(1)]
                )
                return start, stop, step
        return None

    def _counter(self, loop: Statement) -> Term:
        name = ", ".join(loop.assigned)
        if not (ends := self._range(loop)) or (span_of(ends[2])[0] <= 0):
            return Term("unknown", name)
        start, stop, step = ends
        low, high = span_of(start)[0], span_of(stop)[1] - 1
        if start.value is not None and step.value and high < inf:
            high -= (high - low) % step.value
        return Term("counter", name, (start,), (low, high), f"{name}@{loop.line}")

    def _place(self, axis: int, text: str) -> Term:
        return Term(
            "lane", text, span=(0, self.launch.grid[axis] * self.launch.block[axis] - 1), label=f"grid{axis}"
        )

    def _made(self, part: ast.expr, at: Statement) -> Term:
        text = ast.unparse(part)

        def made(kind: str, *inner: ast.expr, label: str = "") -> Term:
            return Term(kind, text, tuple(self.of(each, at) for each in inner), label=label, node=part)

        match part:
            case ast.Constant(int(value)):
                return number(value)
            case ast.Constant():
                return Term("given", text)
            case ast.Name(name):
                return self.variable(name, at)
            case (
                ast.BinOp(left, operator, right)
                | ast.Compare(left, [operator], [right])
                | ast.BoolOp(operator, [left, right])
            ):
                return made(OPERATORS.get(type(operator), "unknown"), left, right)
            case ast.UnaryOp(operator, operand):
                return made(OPERATORS.get(type(operator), "cast"), operand)
            case ast.IfExp(test, then, otherwise):
                return made("select", test, then, otherwise)
            case ast.Subscript(inner, ast.Tuple() as index) if "None" in ast.unparse(index):
                return made("spread", inner, label=text[text.rindex("[") :])
            case ast.Subscript(ast.Name(name), index):
                indices = (
                    self.of(each, at) for each in (index.elts if isinstance(index, ast.Tuple) else [index])
                )
                return Term("element", text, (Term("array", name), *indices), node=part)
            case ast.Attribute() if found := _BUILT_IN.fullmatch(text):
                side = (self.launch.block if found[1] in ("threadIdx", "blockDim") else self.launch.grid)[
                    "xyz".index(found[2])
                ]
                kind = {"threadIdx": "lane", "blockIdx": "block"}.get(found[1], "given")
                return Term(kind, text, span=(side, side) if kind == "given" else (0, side - 1))
            case ast.Attribute() | ast.Subscript():
                return Term("given", text)
            case ast.Call():
                return self._call(part, text, at)
        return Term("unknown", text, node=part)

    def _call(self, call: ast.Call, text: str, at: Statement) -> Term:
        name, given = (
            ast.unparse(call.func).rpartition(".")[2],
            [*call.args, *(each.value for each in call.keywords)],
        )
        if (
            isinstance(call.func, ast.Attribute)
            and name in ("to", "sum", "max", "min")
            and not at.module.operation(call.func)
        ):
            given = [call.func.value, *given]
        parts = tuple(self.of(each, at) for each in given)
        values = [each.value for each in parts]
        match name, values:
            case "arange", [int(start), int(end)]:
                return Term("lane", text, span=(start, end - 1), label=", ".join(each.text for each in parts))
            case "program_id" | "num_programs", [0 | 1 | 2 as axis]:
                side = self.launch.grid[axis]
                if name == "num_programs":
                    return Term("given", text, span=(side, side))
                return Term("block", text, span=(0, side - 1), label=f"program{axis}")
            case "grid", [1]:
                return self._place(0, text)
            case "load", _:
                return Term("element", text, (Term("array", text), number(0)), node=call)
            case "where", [_, _, _]:
                return Term("select", text, parts, node=call)
        if name in _KEEP_VALUE and parts:
            return Term("cast", text, parts[:1], node=call)
        is_gathering = name in ("max", "min") and (
            at.module.operation(call.func) or len(given) > len(call.args)
        )
        return Term("call", text, parts[:1] if is_gathering else parts, label=name, node=call)


def _is_exit(tree: ast.stmt) -> bool:
    return (
        isinstance(tree, ast.If)
        and not tree.orelse
        and isinstance(tree.body[-1], (ast.Return, ast.Continue, ast.Break))
    )
