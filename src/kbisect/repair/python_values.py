"""What the run tells of the expressions in a Triton or Numba kernel, as a rule asks for it."""

import ast
import re
from collections.abc import Iterator

from kbisect.model import Argument, Launch
from kbisect.repair import limits
from kbisect.repair.limits import Bound, Setting
from kbisect.repair.padding import Assignment, Fill, fill_for, name_of
from kbisect.repair.python_statement import Statement
from kbisect.repair.python_terms import OPERATORS, PythonTerms
from kbisect.repair.terms import Check, Term, checks_in, span_of
from kbisect.repair.triton_statement import TritonCall, TritonStatement


class PythonValues:
    def __init__(self, statement: Statement, launch: Launch) -> None:
        self._terms, self._body = PythonTerms(statement, launch), statement.in_function

    def term(self, part: ast.expr, at: Statement) -> Term:
        return self._terms.of(part, at)

    def may_reach(self, part: ast.expr, at: Statement, size: int) -> bool:
        return span_of(self.term(part, at))[1] >= size

    def variable(self, name: str, at: Statement) -> Term:
        return self._terms.variable(name, at)

    def checks_at(self, at: Statement, call: TritonCall | None = None) -> list[Check]:
        """With a load or a store, those of its mask too."""
        mask = call.arguments.get("mask") if call else None
        return [*self._terms.checks_at(at), *(checks_in(self.term(mask, at)) if mask else ())]

    @property
    def numbers(self) -> list[Term]:
        return [
            each
            for each in self._terms.parameters.values()
            if each.kind == "argument" and each.value is not None
        ]

    def array(self, call: TritonCall, at: Statement) -> Term | None:
        return limits.array_of(self.term(call.pointer, at))

    def length(self, call: TritonCall, at: Statement) -> int | None:
        """The elements from its tensor's start to the end of the allocation."""
        tensor = self.array(call, at)
        bits = re.search(r":\*\D+(\d+)", tensor.label) if tensor else None
        if not tensor or not bits or not isinstance(tensor.node, Argument):
            return None
        return int(tensor.span[1]) // max(int(bits[1]) // 8, 1)

    def missing_bounds(self, access: TritonCall | ast.Subscript, at: Statement) -> list[Bound]:
        if isinstance(access, ast.Subscript):
            array, *indices = self.term(access, at).parts
            sides = [Term("given", f"{array.text}.shape[{axis}]") for axis in range(len(indices))]
            return limits.bounds_within(indices, sides, self._setting(at, None))
        if (length := self.length(access, at)) is None:
            return []
        return limits.missing_bounds(self.term(access.pointer, at), length, self._setting(at, access))

    def fill_for(self, seed: ast.expr | str, start: Statement, is_alone: bool = False) -> Fill | None:
        """For that value, or for all that an array named `a[]` holds, from a statement on or in it alone."""
        statements = [start] if is_alone else [each for each in self._body if each.line >= start.line]
        code = [one for each in statements for one in self._assignments(each)]
        return fill_for(seed if isinstance(seed, str) else self.term(seed, start), code)

    def _setting(self, at: Statement, call: TritonCall | None) -> Setting:
        used = {name for each in self._body for name in each.used}
        own = (
            self.variable(name, at)
            for name in dict.fromkeys(one for each in self._body for one in each.assigned)
        )
        numbers = [*self.numbers, *(each for each in own if each.has("argument") and each.value is not None)]
        constants = [each for each in self._terms.parameters.values() if each.kind == "given"]
        pointers = (
            self.term(access.pointer, each)
            for each in self._body
            if isinstance(each, TritonStatement)
            for access in (*each.loads, *each.stores)
        )
        strides = [stride for each in pointers for axis in limits.axes_of(each) for stride in axis.strides]
        return Setting(
            self.checks_at(at, call), self._terms.checks, numbers, constants, used.__contains__, (), strides
        )

    def _assignments(self, at: Statement) -> Iterator[Assignment]:
        def name(target: ast.expr) -> str:
            return target.id if isinstance(target, ast.Name) else name_of(self.term(target, at))

        match at.tree:
            case ast.AugAssign(target, operator, value):
                yield Assignment(name(target), self.term(value, at), OPERATORS.get(type(operator), "unknown"))
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield Assignment(name(target), self.term(value, at))
            case ast.Expr(value) | ast.Return(ast.expr() as value):
                yield Assignment("", self.term(value, at))
