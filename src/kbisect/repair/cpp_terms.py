"""The expressions of one C++ function as terms, with the values that one launch gives them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import inf
from pathlib import Path

from tree_sitter import Node

from kbisect.code.source import (
    FUNCTIONS,
    LOOPS,
    Source,
    ancestors,
    arguments_of,
    callee_of,
    contains,
    declared_name,
    enclosing,
    parameters_of,
    text_of,
    walk,
)
from kbisect.model import Launch
from kbisect.repair.control import (
    carrying_loop,
    clearing_test,
    conditions_on,
    is_before,
    is_exit,
    is_set_before,
)
from kbisect.repair.cpp_types import is_integer, size_of, template_arguments
from kbisect.repair.expression import condition_of
from kbisect.repair.terms import ANY, Check, Term, checks_in, joined, number, span_of

_OPERATORS = {"&&": "and", "||": "or"}
_CASTS = re.compile(r"\w+_cast|int|unsigned|long|size_t|float|double|u?int\d+_t")
_PRODUCTS = re.compile(r"__u?mul24|U?MUL|IMUL")
_CHANGES = ("assignment_expression", "update_expression")


class CppTerms:
    def __init__(
        self,
        function: Node,
        launch: Launch,
        texts: Callable[[], Sequence[Source]],
        caller: Mapping[str, Term] | None = None,
    ) -> None:
        """`caller` has a helper's parameters. A kernel's are the launch's."""
        self.function, self.launch, self._texts, self._caller = function, launch, texts, caller
        self._known: dict[Node, Term] = {}
        self._types = (
            template_arguments(function, launch.kernel.instance) if launch.kernel and caller is None else {}
        )

    def entering(self, helper: Node, call: Node | None) -> CppTerms:
        names = map(declared_name, parameters_of(helper))
        given = dict(zip(names, map(self.of, arguments_of(call) if call else ()), strict=False))
        return CppTerms(helper, self.launch, self._texts, given)

    def of(self, node: Node) -> Term:
        if node not in self._known:
            self._known[node] = Term("unknown", text_of(node))  # for a value that depends on itself
            self._known[node] = self._made(node)
        return self._known[node]

    def checks_at(self, node: Node) -> list[Check]:
        """What holds wherever it runs: of the `if`s, loops and `?:` around it, and of the jumps above it."""
        return [check for test, holds in self.conditions_at(node) for check in checks_in(test, holds)]

    def conditions_at(self, node: Node) -> list[tuple[Term, bool]]:
        """Each with the answer that leads there."""
        return [(self.of(test), holds) for test, holds in conditions_on(node, self.function)]

    @property
    def checks(self) -> list[Check]:
        """Those that the function makes anywhere, each in the sense that lets the work go on."""
        found: list[Check] = []
        for each in walk(self.function, "if_statement", "conditional_expression", *LOOPS):
            if each.child_by_field_name("condition"):
                found += checks_in(self.of(condition_of(each).node), not is_exit(each))
        return found

    def numbers_at(self, node: Node) -> list[Term]:
        """The integer parameters, and the variables in sight that only those decide."""
        names = dict.fromkeys(name for name, _ in self._declarators)
        terms = (self.variable(name, node) for name in names if self._declarator(name, node))
        return [each for each in terms if each.has("argument") and each.value is not None]

    @property
    def constants(self) -> list[Term]:
        """Those of its file, and of its template."""
        root = [self.function, *ancestors(self.function)][-1]
        macros = (
            text_of(each.child_by_field_name("name")) for each in root.children if each.type == "preproc_def"
        )
        variables = (declared_name(each) for each in root.children if each.type == "declaration")
        terms = map(self._constant, dict.fromkeys(filter(None, (*self._types, *macros, *variables))))
        return [each for each in terms if each.value is not None]

    def is_used(self, name: str) -> bool:
        body = self.function.child_by_field_name("body") or self.function
        return any(text_of(each) == name for each in walk(body, "identifier"))

    def type_of(self, name: str, near: Node) -> str:
        """As it is declared, without qualifiers, stars and brackets."""
        declarator = self._declarator(name, near)
        return (
            text_of(declarator.parent.child_by_field_name("type")) if declarator and declarator.parent else ""
        )

    def element_size(self, name: str, near: Node) -> int | None:
        return size_of(self.instantiated(self.type_of(name, near)))

    def instantiated(self, type_: str) -> str:
        return self._types.get(type_, type_)

    def _made(self, node: Node) -> Term:
        text, part = " ".join(text_of(node).split()), node.child_by_field_name
        inner = [each for each in node.named_children if each.type != "comment"]

        def made(kind: str, *parts: Node, label: str = "") -> Term:
            return Term(kind, text, tuple(map(self.of, parts)), label=label, node=node)

        match node.type, text_of(part("operator")):
            case "number_literal", _ if digits := re.fullmatch(
                r"(-?(?:0x[\da-f]+|[1-9]\d*|0))[ul]*", text.lower()
            ):
                return Term("number", text, span=(int(digits[1], 0),) * 2)
            case "number_literal" | "sizeof_expression", _:
                size = size_of(self._types.get(text[7:-1], text[7:-1]))
                return Term("given", text, span=(size, size) if size else ANY)
            case "parenthesized_expression", _ if inner:
                return self.of(inner[0])
            case "identifier", _:
                return self.variable(text, node)
            case "field_expression", _ if found := self._built_in(text):
                return found
            case "field_expression", _:
                return made("cast", inner[0]) if self.of(inner[0]).kind == "element" else Term("given", text)
            case "binary_expression", operator:
                return made(_OPERATORS.get(operator, operator), inner[0], inner[-1])
            case "unary_expression", "-" | "!" as operator:
                return made("neg" if operator == "-" else "not", inner[0])
            case "conditional_expression", _ if len(inner) == 3:
                return made("select", *inner)
            case "cast_expression", _:
                return made("cast", inner[-1], label=text_of(inner[0]))
            case "subscript_expression", _ if inner[-1].named_children:
                array, index = self.of(inner[0]), self.of(inner[-1].named_children[0])
                return Term(
                    "element",
                    text,
                    (*(array.parts if array.kind == "element" else [array]), index),
                    node=node,
                )
            case "pointer_expression", "*":
                return Term("element", text, (self.of(inner[0]), number(0)), node=node)
            case "pointer_expression", "&" if (element := self.of(inner[0])).kind == "element" and len(
                element.parts
            ) == 2:
                return Term("+", text, element.parts, node=node)
            case "call_expression", _:
                return self._call(node, text)
        return Term("unknown", text, node=node)

    def _call(self, node: Node, text: str) -> Term:
        name, parts = callee_of(node), tuple(map(self.of, arguments_of(node)))
        if _CASTS.fullmatch(name) and len(parts) == 1:
            return Term("cast", text, parts, label=text.partition("(")[0], node=node)
        if _PRODUCTS.fullmatch(name) and len(parts) == 2:
            return Term("*", text, parts, node=node)
        if name in ("thread_rank", "size", "num_threads") and not parts and (group := self._group_size(node)):
            size, kind = group
            return (
                Term(kind, text, span=(0, size - 1))
                if name == "thread_rank"
                else Term("given", text, span=(size, size))
            )
        return Term("call" if parts else "unknown", text, parts, label=name if parts else "", node=node)

    def _group_size(self, call: Node) -> tuple[int, str] | None:
        owner = text_of(next(walk(call, "identifier"), None))
        declarator = self._declarator(owner, call)
        told = text_of(declarator.parent if declarator else call)
        (x, y, z), (u, v, w) = self.launch.block, self.launch.grid
        sizes = {"this_grid": x * y * z * u * v * w, "this_thread_block": x * y * z}
        return next(
            ((size, "lane") for name, size in sizes.items() if name in told and "tiled" not in told), None
        )

    def _built_in(self, text: str) -> Term | None:
        if not (found := re.fullmatch(r"(threadIdx|blockIdx|blockDim|gridDim)\.([xyz])", text)):
            return None
        sides = self.launch.block if found[1] in ("threadIdx", "blockDim") else self.launch.grid
        side = sides["xyz".index(found[2])]
        if found[1].endswith("Dim"):
            return Term("given", text, span=(side, side))
        return Term("lane" if found[1] == "threadIdx" else "block", text, span=(0, side - 1))

    @cached_property
    def _declarators(self) -> list[tuple[str, Node]]:
        holders = walk(
            self.function, "declaration", "parameter_declaration", "optional_parameter_declaration"
        )
        return [
            (declared_name(one), one) for each in holders for one in each.children_by_field_name("declarator")
        ]

    def _declarator(self, name: str, use: Node) -> Node | None:
        for declared, each in reversed(self._declarators):
            if declared == name and each.start_byte < use.start_byte:
                scope = enclosing(each, "compound_statement", "for_statement", *FUNCTIONS)
                if scope and contains(scope, use):
                    return each
        return None

    def variable(self, name: str, use: Node) -> Term:
        if not (declarator := self._declarator(name, use)):
            return self._constant(name)
        changes = [
            each
            for each in walk(self.function, *_CHANGES)
            if text_of(target := each.named_children[0]) == name
            and self._declarator(name, target) == declarator
        ]
        value, label = self._declared(name, declarator), f"{name}@{declarator.start_byte}"
        for change in changes:
            is_above = change.end_byte <= use.start_byte
            if (loop := carrying_loop(change, declarator, use)) and not (
                is_above and is_set_before(change, use)
            ):
                return self._counter(name, value, change, loop)
            if is_above:
                if is_before(change, use):
                    value = self._changed(value, change)
                elif test := clearing_test(change, use):
                    value = Term("and", name, (value, Term("not", name, (self.of(test),))))
                else:
                    value = Term("unknown", name, label=label)
        is_leaf = value.text == name and value.kind != "name"
        return value if is_leaf else Term("name", name, (value,), node=use)

    def _changed(self, old: Term, change: Node) -> Term:
        operator = text_of(change.child_by_field_name("operator"))
        new = self.of(change.named_children[-1]) if change.type == _CHANGES[0] else number(1)
        if operator == "=":
            return new
        return joined(operator[:-1], old, new)

    def _counter(self, name: str, start: Term, change: Node, loop: Node) -> Term:
        operator, label = text_of(change.child_by_field_name("operator")), f"{name}@{loop.start_byte}"
        low, high = span_of(start)
        if start.has("array") and not start.has("element"):
            return Term("unknown", name, label=label)
        spans = dict.fromkeys(("++", "+=", "*=", "<<="), (low, inf))
        spans |= dict.fromkeys(("--", "-="), (-inf, high)) | dict.fromkeys((">>=", "/="), (0, high))
        return Term("counter", name, (start,), spans.get(operator, ANY), label, node=loop)

    def _declared(self, name: str, declarator: Node) -> Term:
        holder = declarator.parent
        assert holder
        if holder.type != "declaration":
            return self._parameter(name, declarator, holder)
        value = declarator.child_by_field_name("value")
        arrays = list(walk(declarator.children[0] if value else declarator, "array_declarator"))
        if arrays or "__shared__" in text_of(holder):
            sizes = [each.child_by_field_name("size") for each in reversed(arrays)]
            sides = tuple(self.of(each) for each in sizes if each) if all(sizes) else ()
            return Term(
                "array", name, label="shared" if "__shared__" in text_of(holder) else "local", sides=sides
            )
        is_pointer = declarator.children[0].type == "pointer_declarator" if value else False
        if (
            value and is_pointer and not self.of(value).has("array")
        ):  # as from a helper that casts shared memory
            return Term(
                "array", name, label="shared" if re.search("shared|smem", text_of(value), re.I) else ""
            )
        if value and value.type in ("initializer_list", "argument_list") and len(value.named_children) == 1:
            value = value.named_children[0]
        return self.of(value) if value else Term("unknown", name, label=f"{name}@{declarator.start_byte}")

    def _parameter(self, name: str, declarator: Node, holder: Node) -> Term:
        if self._caller is not None:
            return _passed(name, self._caller.get(name))
        listed = [
            each for each in (holder.parent.named_children if holder.parent else ()) if each.type != "comment"
        ]
        arguments, declared = self.launch.arguments(), self.type_of(name, self.function.children[-1])
        given = (
            arguments[listed.index(holder)]
            if len(arguments) == len(listed)
            and holder.parent
            and enclosing(holder, *FUNCTIONS) == self.function
            else None
        )
        if "Accessor" in declared:
            return Term("array", name, label="accessor")
        if any(walk(declarator, "pointer_declarator", "abstract_pointer_declarator", "array_declarator")):
            if not given or not given.allocation:
                return Term("array", name)
            return Term("array", name, span=(given.allocation[0] - given.value, given.room or 0), node=given)
        is_known = given and given.size <= 8 and is_integer(self._types.get(declared, declared))
        return Term("argument", name, span=(given.value,) * 2 if given and is_known else ANY)

    def _constant(self, name: str, depth: int = 0) -> Term:
        spelt = "32" if name == "warpSize" else self._types.get(name) or _defined(name, self._texts())
        value = None
        if spelt and depth < 8:
            spelt = re.sub(r"\b[A-Za-z_]\w*\b", lambda found: self._inlined(found[0], depth), spelt)
            statement = Source(Path(), f"x = {spelt};".encode(errors="surrogateescape")).root
            change = next(walk(statement, _CHANGES[0]), None)
            if change and not any(walk(change.named_children[-1], "identifier")):
                value = self._made(change.named_children[-1]).value
        return Term("given", name, span=ANY if value is None else (value, value))

    def _inlined(self, name: str, depth: int) -> str:
        value = self._constant(name, depth + 1).value
        return name if value is None else f"({value})"


def _passed(name: str, given: Term | None) -> Term:
    """Within a helper, only the parameter has a name."""
    if not given:
        return Term("unknown", name)
    if given.core.kind == "array":
        return Term("array", name, span=given.core.span, label=given.core.label, node=given.core.node)
    if given.has("array") and not given.has("element"):
        return Term("array", name)
    kind = "unknown" if given.has("element", "unknown") else "lane" if given.varies else "argument"
    return Term(kind, name, span=span_of(given), node=given)


def _defined(name: str, texts: Sequence[Source]) -> str | None:
    """A macro's or a constant's value, unless there are several."""
    pattern = rb"#\s*define\s+%b[ \t]+(.+?)\s*(?://|/\*|$)|\bconst(?:expr)?\b[^;(){}=]*\b%b\s*=([^;,{}]+)[;,]"
    word = re.escape(name.encode(errors="surrogateescape"))
    found = {
        b"".join(each).strip()
        for text in texts
        for each in re.findall(pattern % (word, word), text.data, re.M)
    }
    return found.pop().decode(errors="surrogateescape") if len(found) == 1 else None
