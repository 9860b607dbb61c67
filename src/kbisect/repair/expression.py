"""An expression in C++ or CUDA, as a rule sees it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from kbisect.code.source import Source, arguments_of, callee_of, declared_name, text_of, walk
from kbisect.repair.structure import scope_of
from kbisect.repair.variation import is_private, varies

_ATOMS = (
    "identifier",
    "number_literal",
    "call_expression",
    "subscript_expression",
    "field_expression",
    "parenthesized_expression",
)
_PURE = re.compile(r"f?(min|max|abs)f?|\w+_cast|int|unsigned|float|size_t|thread_rank|size")


@dataclass(frozen=True)
class Expression:
    node: Node

    def __str__(self) -> str:
        return text_of(self.node)

    @property
    def compact(self) -> str:
        """Its text without white space, for comparing."""
        return "".join(str(self).split())

    @property
    def enclosed(self) -> str:
        """Its text, safe to put beside any operator."""
        return str(self) if self.node.type in _ATOMS else f"({self})"

    @property
    def bare(self) -> Expression:
        """Without the parentheses around it."""
        is_enclosed = self.node.type == "parenthesized_expression" and self.operands
        return self.operands[0].bare if is_enclosed else self

    @property
    def operator(self) -> str:
        """Of a call, the function's name."""
        is_call = self.node.type == "call_expression"
        return callee_of(self.node) if is_call else text_of(self.node.child_by_field_name("operator"))

    @property
    def operands(self) -> list[Expression]:
        """Of a call, the arguments. Of `a[i]`, the first is `a`."""
        nodes = arguments_of(self.node) if self.node.type == "call_expression" else self.node.named_children
        return [Expression(each) for each in nodes if each.type != "comment"]

    @property
    def name(self) -> str:
        """`a` in `a.b[i][j]`."""
        return text_of(next(walk(self.node, "identifier"), None))

    @property
    def index(self) -> Expression | None:
        """`j` in `a[i][j]`. Nothing if it is no element of an array."""
        is_element = self.node.type == "subscript_expression"
        return next(iter(self.operands[-1].operands), None) if is_element else None

    @property
    def elements(self) -> list[Expression]:
        """Those in it, whole: `a[i][j]`, but not its `a[i]`."""
        found = walk(self.node, "subscript_expression")
        return [Expression(each) for each in found if not (each.parent and each.parent.type == each.type)]

    @property
    def targets(self) -> list[Expression]:
        """What it assigns to, or increments."""
        changes = walk(self.node, "assignment_expression", "update_expression")
        return [Expression(each).operands[0].bare for each in changes]

    @property
    def varies_by_thread(self) -> bool:
        return varies(self.node)

    @property
    def is_private(self) -> bool:
        """Is it a variable of which each thread has its own, or a member of one?"""
        node = self.bare.node
        while node.type == "field_expression" and "->" not in text_of(node):
            node = node.children[0]
        return node.type == "identifier" and is_private(node)

    @property
    def has_effects(self) -> bool:
        """May it change something, so that it must be evaluated exactly once?"""
        calls = (each for each in walk(self.node, "call_expression") if not _PURE.fullmatch(callee_of(each)))
        return any(calls) or any(walk(self.node, "assignment_expression", "update_expression"))

    @property
    def is_plain(self) -> bool:
        """Has it no effects, and does it read no memory through a pointer?"""
        reads = any(
            each.type != "pointer_expression" or text_of(each)[0] == "*"
            for each in walk(self.node, "subscript_expression", "pointer_expression")
        )
        return not (reads or "->" in str(self) or self.has_effects)

    @property
    def element_type(self) -> str:
        """The type of this element: as its array is declared, if that is in sight."""
        is_plain = not any(walk(self.node.children[0], "field_expression"))
        for each in walk(scope_of(self.node), "declaration", "parameter_declaration") if is_plain else ():
            for declarator in each.children_by_field_name("declarator"):
                is_array = any(walk(declarator, "array_declarator", "pointer_declarator"))
                name = text_of(each.child_by_field_name("type"))
                if is_array and declared_name(declarator) == self.name and name != "auto":
                    return name
        return f"decltype(+{self})"


_ALWAYS = Expression(next(walk(Source(Path(), b"true;").root, "true")))


def condition_of(statement: Node) -> Expression:
    if not (node := statement.child_by_field_name("condition")):
        return _ALWAYS
    return Expression(value) if (value := node.child_by_field_name("value")) else Expression(node).bare
