"""The C++ statement that launches a kernel, with the values that the run saw it pass."""

from __future__ import annotations

from dataclasses import dataclass

from tree_sitter import Node

from kbisect.code.source import declared_name, text_of, walk
from kbisect.model import Argument, Launch
from kbisect.repair.edits import Edit
from kbisect.repair.expression import Expression
from kbisect.repair.place import Place


@dataclass(frozen=True)
class LaunchSite:
    place: Place
    launch: Launch
    call: Expression

    @staticmethod
    def all_in(place: Place, launch: Launch) -> list[LaunchSite]:
        calls = (each.parent for each in walk(place.statement, "kernel_call_syntax") if each.parent)
        return [LaunchSite(place.at(each).holder, launch, Expression(each)) for each in calls]

    @property
    def configuration(self) -> list[Expression]:
        """The grid, the block and, if they are given, the shared memory and the stream."""
        return Expression(self._brackets).operands

    @property
    def arguments(self) -> list[tuple[Expression, Argument]]:
        """Nothing unless the run saw as many as it passes."""
        given, seen = self.call.operands, self.launch.arguments()
        return list(zip(given, seen, strict=True)) if len(given) == len(seen) else []

    def configured(self, index: int, text: str) -> list[Edit]:
        """With that in one place of its configuration."""
        given, editor = self.configuration, self.place.editor
        if index < len(given):
            return [editor.replace_text(given[index].node, text)]
        end = given[-1].node.end_byte
        return [Edit(self.place.source, end, end, ", 0" * (index - len(given)) + f", {text}")]

    def sources_of(self, expression: Expression) -> list[Expression]:
        """Itself, and all that its function has given to the variables in it."""
        found, function = [expression], self.place.function or self.place.statement
        settings = [
            each
            for each in walk(function, "init_declarator", "declaration", "assignment_expression")
            if each.end_byte <= self.call.node.start_byte
        ]
        for each in found:  # which grows
            names = {text_of(one) for one in walk(each.node, "identifier")}
            values = (_value_of(one) for one in settings if _name_of(one) in names)
            found += [one for one in values if one and one not in found]
        return found

    @property
    def _brackets(self) -> Node:
        return next(walk(self.call.node, "kernel_call_syntax"))


def _name_of(setting: Node) -> str:
    return Expression(setting).name if setting.type == "assignment_expression" else declared_name(setting)


def _value_of(setting: Node) -> Expression | None:
    value = setting.child_by_field_name("value") or setting.child_by_field_name("right")
    return Expression(value) if value else None
