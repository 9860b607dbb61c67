"""What the run tells of the expressions in one C++ function, as a rule asks for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf

from tree_sitter import Node

from kbisect.code.source import declared_name, text_of, walk
from kbisect.model import Argument, Hazard
from kbisect.repair import limits
from kbisect.repair.cpp_terms import CppTerms
from kbisect.repair.cpp_types import size_of
from kbisect.repair.expression import Expression, condition_of
from kbisect.repair.limits import Bound, Setting
from kbisect.repair.padding import Assignment, Fill, fill_for, name_of
from kbisect.repair.place import Place
from kbisect.repair.terms import COMPARISONS, Check, Term, joined, number, span_of

_FLOATS = re.compile(r"float|double")
_EXTREMES = {
    "int": ("INT_MIN", "INT_MAX"),
    "unsigned": ("0u", "UINT_MAX"),
    "long long": ("LLONG_MIN", "LLONG_MAX"),
}


class Values:
    def __init__(self, terms: CppTerms, hazard: Hazard) -> None:
        self._terms, self._hazard = terms, hazard

    def term(self, expression: Expression) -> Term:
        return self._terms.of(expression.node)

    def may_reach(self, expression: Expression, size: int) -> bool:
        return span_of(self.term(expression), self.checks_at(expression.node))[1] >= size

    def checks_at(self, node: Node) -> list[Check]:
        return self._terms.checks_at(node)

    @property
    def numbers(self) -> list[Term]:
        """The function's integer parameters."""
        return [
            each
            for each in self._terms.numbers_at(self._terms.function.children[-1])
            if each.kind == "argument"
        ]

    def accesses(self, place: Place) -> list[Expression]:
        """The elements in it, by `[]` or by `*`, of arrays that are not a thread's own."""
        pointed = (each for each in place.expressions("pointer_expression") if each.operator == "*")
        return [
            each
            for each in (*place.elements, *pointed)
            if (array := self.array(each)) and array.label != "local"
        ]

    def array(self, element: Expression) -> Term | None:
        term = self.term(element)
        return limits.array_of(term.parts[0]) if term.kind == "element" else None

    def is_global(self, element: Expression) -> bool:
        return bool((array := self.array(element)) and array.label not in ("shared", "local"))

    def is_at_fault(self, element: Expression) -> bool:
        """May it be in the memory that the hazard is in?"""
        array, region = self.array(element), self._hazard.facts.region
        if array and array.label == "shared":
            return self._hazard.space == "shared"
        if not array or self._hazard.space == "shared":
            return False
        start = region and region.size and self._hazard.address and self._hazard.address - region.offset
        home = array.node.allocation if isinstance(array.node, Argument) else None
        return not start or not home or home[0] == start

    def axes(self, element: Expression) -> list[Term]:
        """`row` and `column`, in `a[row][column]` and in `a[row * width + column]`."""
        array, *indices = self.term(element).parts
        if len(indices) > 1:
            return indices
        address = joined("+", array, indices[0])
        return list({each.index: 0 for way in (True, False) for each in limits.axes_of(address, way)})

    def missing_bounds(self, element: Expression) -> list[Bound]:
        if not (array := self.array(element)):
            return []
        (base, *indices), setting = self.term(element).parts, self._setting(element, array)
        if array.label == "accessor":
            sides = [Term("given", f"{array.text}.size({axis})") for axis in range(len(indices))]
            return limits.bounds_within(indices, sides, setting)
        if array.sides and base.core.kind == "array":
            return limits.bounds_within(indices, array.sides, setting)
        size = self.element_size(element)
        if not size or len(indices) > 1:
            return []
        address = joined("+", base, indices[0])
        if array.label == "shared" and self._terms.launch.shared:
            threads = Term("given", "blockDim.x", span=(self._terms.launch.block[0],) * 2)
            setting = replace(setting, constants=[threads, joined("/", threads, number(32))])
            found = limits.missing_bounds(address, self._terms.launch.shared // size, setting)
            return [each for each in found if each.is_broken]
        is_known = isinstance(array.node, Argument)
        return limits.missing_bounds(address, int(array.span[1]) // size, setting) if is_known else []

    def clamps(self, element: Expression) -> list[Bound]:
        """`i < n`, for each `min(i, n - 1)` in its index that holds some thread of this launch back."""
        holding = self.checks_at(element.node)
        calls = (each.parts for each in self.term(element).within if each.label == "min")
        return [
            Bound(index, last.parts[0])
            for index, last in (each for each in calls if len(each) == 2)
            if index.has("lane")
            and last.kind == "-"
            and last.parts[1].text == "1"
            and last.value is not None
            and inf > span_of(index, holding)[1] > last.value
        ]

    def type_of(self, element: Expression) -> str:
        """As its array is declared."""
        return self._terms.type_of(element.name, element.node)

    def size_in(self, array: str) -> int | None:
        """Of an element of the parameter with that name."""
        return self._terms.element_size(array, self._terms.function.children[-1])

    def element_size(self, element: Expression) -> int | None:
        casts = (
            each.label
            for each in self.term(element).parts[0].within
            if each.kind == "cast" and "*" in each.label
        )
        if cast := next(casts, None):
            return size_of(cast.rpartition("<")[2])
        declared = self._terms.element_size(element.name, element.node)
        return declared or (self._hazard.facts.size if self.is_at_fault(element) else None)

    def is_in_sight(self, bound: Bound, used_at: Node, node: Node) -> bool:
        """Do its names mean at the node what they mean where it is used?"""
        names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", str(bound))
        return all(
            self._terms.variable(each, node).sum == self._terms.variable(each, used_at).sum for each in names
        )

    def fill_for(self, seed: Expression | str, start: Place, is_alone: bool = False) -> Fill | None:
        """For that value, or for all that an array named `a[]` holds, from a statement on or in it alone."""
        within = start.statement if is_alone else self._terms.function
        code = [
            each for node, each in self._assignments(within) if node.end_byte > start.statement.start_byte
        ]
        return fill_for(seed if isinstance(seed, str) else self.term(seed), code)

    def start_of_update(self, place: Place) -> Fill | None:
        """What the memory should hold before this statement adds to it or the like. ANY if it does not."""
        atomics = (each for each in place.expressions("call_expression") if "atomic" in each.operator.lower())
        names = [each.name for each in place.targets if self.array(each) and self.is_at_fault(each)]
        names += (each.operands[0].name for each in atomics if each.operands)
        return next((self.fill_for(f"{each}[]", place, is_alone=True) for each in names), Fill.ANY)

    def spelling(self, fill: Fill, name: str, near: Node) -> str | None:
        """As a value for that variable, or for an element of that array."""
        declared = self._terms.type_of(name, near)
        actual = self._terms.instantiated(declared).replace("unsigned int", "unsigned")
        if fill in (Fill.LEAST, Fill.GREATEST):
            ends = ("-INFINITY", "INFINITY") if _FLOATS.fullmatch(actual) else _EXTREMES.get(actual)
            text = ends and ends[fill == Fill.GREATEST]
            return text if not text or declared in (actual, "unsigned int") else f"{declared}({text})"
        digit = "1" if fill == Fill.ONE else "0"
        if not re.search(r"half|bfloat|[a-z][1-4]$", declared) and (size_of(actual) or declared == "auto"):
            return f"{digit}.0f" if declared == "float" else digit
        return f"{declared}{{}}" if digit == "0" else None

    def _setting(self, element: Expression, array: Term) -> Setting:
        terms = self._terms
        alike = [one for each in self._elements if self.array(each) == array for one in self.axes(each)]
        numbers = terms.numbers_at(element.node)
        return Setting(
            terms.checks_at(element.node),
            self._checks,
            numbers,
            terms.constants,
            terms.is_used,
            alike,
            self._strides,
        )

    @cached_property
    def _elements(self) -> list[Expression]:
        return [each for each in Expression(self._terms.function).elements if self.array(each)]

    @cached_property
    def _checks(self) -> list[Check]:
        return self._terms.checks

    @cached_property
    def _strides(self) -> list[Term]:
        addresses = (joined("+", *self.term(each).parts[:2]) for each in self._elements)
        return [stride for each in addresses for axis in limits.axes_of(each) for stride in axis.strides]

    def _assignments(self, within: Node) -> Iterator[tuple[Node, Assignment]]:
        of, taken = self._terms.of, set()
        for node in walk(
            within,
            "init_declarator",
            "assignment_expression",
            "if_statement",
            "expression_statement",
            "return_statement",
        ):
            part = node.child_by_field_name
            if node.type == "if_statement":
                if extremum := self._extremum(node):
                    taken.add(extremum[0])
                    yield extremum
            elif node.type == "init_declarator":
                yield node, Assignment(declared_name(node), of(part("value") or node))
            elif node.type == "assignment_expression" and node not in taken:
                yield (
                    node,
                    Assignment(
                        name_of(of(node.children[0])), of(node.children[-1]), text_of(part("operator"))[:-1]
                    ),
                )
            elif (
                node.named_children
                and node.named_children[0].type != "assignment_expression"
                and node not in taken
            ):
                yield node, Assignment("", of(node.named_children[0]))

    def _extremum(self, branch: Node) -> tuple[Node, Assignment] | None:
        """As in `if (x > best) best = x`."""
        test, of = self._terms.of(condition_of(branch).node), self._terms.of
        for change in walk(branch, "assignment_expression") if test.kind in COMPARISONS else ():
            old, new = of(change.children[0]), of(change.children[-1])
            if {old.text, new.text} == {each.text for each in test.parts}:
                is_max = (test.kind[0] == ">") == (test.parts[0].text == new.text)
                return change, Assignment(name_of(old), new, "max" if is_max else "min")
        return None
