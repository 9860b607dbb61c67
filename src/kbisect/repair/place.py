"""A statement in C++ or CUDA, as a rule sees it: what it is, what stands near it, and edits to it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from tree_sitter import Node

from kbisect.code import source as syntax
from kbisect.code.source import FUNCTIONS, LOOPS, Source, declared_name, text_of, walk
from kbisect.repair.edits import Edit, Editor, Lines
from kbisect.repair.expression import Expression
from kbisect.repair.structure import BLOCKS, name_not_in, neighbour, scope_of, shared_names, statements_in

_BARRIER = re.compile(r"__syncthreads\w*|__syncwarp|sync|CTA_SYNC|__barrier_sync\w*")
_PLAIN_BARRIERS = {"warp": "__syncwarp();", "block": "__syncthreads();"}
_GROUPS = {
    "warp": r"thread_block_tile\s*<[^>]*>\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*tiled_partition",
    "block": (
        r"thread_block\b\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*this_thread_block\s*\(\)\s*;|"
        r"thread_group\s*&?\s*(\w+)"
    ),
    "grid": r"grid_group\s*&?\s*(\w+)|(\w+)\s*=\s*[\w:]*this_grid\s*\(\)\s*;",
}
_ALWAYS = Expression(next(walk(Source(Path(), b"true;").root, "true")))


@dataclass(frozen=True)
class Place:
    source: Source = field(compare=False)  # a node knows its tree
    statement: Node
    action: str = field(default="", compare=False)  # read, write, atomic or sync

    def __str__(self) -> str:
        return text_of(self.statement)

    def __contains__(self, other: Place) -> bool:
        return syntax.contains(self.statement, other.statement)

    def at(self, node: Node) -> Place:
        return Place(self.source, node)

    def find(self, *types: str) -> list[Place]:
        return [self.at(each) for each in walk(self.statement, *types)]

    # What it holds

    def expressions(self, *types: str) -> list[Expression]:
        return [Expression(each) for each in walk(self.statement, *types)]

    @property
    def elements(self) -> list[Expression]:
        return Expression(self.statement).elements

    @property
    def targets(self) -> list[Expression]:
        """What it assigns to, or increments."""
        changes = self.expressions("assignment_expression", "update_expression")
        return [each.operands[0].bare for each in changes]

    @property
    def barrier_calls(self) -> list[Expression]:
        return [call for call in self.expressions("call_expression") if _BARRIER.fullmatch(call.operator)]

    @property
    def is_barrier(self) -> bool:
        return self.statement.type == "expression_statement" and bool(self.barrier_calls)

    @property
    def is_loop(self) -> bool:
        return self.statement.type in LOOPS

    @property
    def condition(self) -> Expression:
        """Of an `if` or a loop. Where there is none, `true`."""
        if not (node := self.statement.child_by_field_name("condition")):
            return _ALWAYS
        return Expression(value) if (value := node.child_by_field_name("value")) else Expression(node).bare

    @property
    def inside(self) -> Place:
        """An `if`, a loop or a function without its header and its `else`."""
        part = self.statement.child_by_field_name
        return self.at(part("body") or part("consequence") or self.statement)

    @property
    def body(self) -> list[Place]:
        return [self.at(each) for each in statements_in(self.inside.statement)]

    @property
    def sides(self) -> list[list[Place]]:
        """The statements of an `if`, then those of its `else` if it has one."""
        if not (otherwise := self.statement.child_by_field_name("alternative")):
            return [self.body]
        return [self.body, [self.at(each) for each in statements_in(otherwise.named_children[-1])]]

    @property
    def stream(self) -> str | None:
        """The stream that a host statement gives work to, if it shows one."""
        for call in self.expressions("call_expression"):
            if launch := next(walk(call.node, "kernel_call_syntax"), None):
                return text_of(launch.named_children[3]) if len(launch.named_children) > 3 else "0"
            arguments = list(map(str, call.operands))
            if re.fullmatch(r"cudaMem\w+Async", call.operator):
                is_short_fill = call.operator == "cudaMemsetAsync" and len(arguments) == 3
                return "0" if is_short_fill or arguments[-1].startswith("cudaMemcpy") else arguments[-1]
            for argument in reversed(arguments):
                if "stream" in argument.lower() and "(" not in argument.removesuffix("()"):
                    return argument
        return None

    # What stands around it

    @property
    def block(self) -> list[Place]:
        """Itself and its neighbours."""
        parent = self.statement.parent
        return self.at(parent).body if parent and parent.type in BLOCKS else [self]

    @property
    def previous(self) -> Place | None:
        return self.at(node) if (node := neighbour(self.statement, -1)) else None

    @property
    def next(self) -> Place | None:
        return self.at(node) if (node := neighbour(self.statement, 1)) else None

    @property
    def around(self) -> list[Place]:
        """The `if`s and loops of its function that hold it, innermost first."""
        nodes = takewhile(lambda node: node.type not in FUNCTIONS, syntax.ancestors(self.statement))
        return [self.at(each) for each in nodes if each.type in ("if_statement", *LOOPS)]

    @property
    def branches(self) -> list[Place]:
        return [each for each in self.around if not each.is_loop]

    @property
    def loops(self) -> list[Place]:
        return [each for each in self.around if each.is_loop]

    def loops_with(self, other: Place) -> list[Place]:
        """Those that hold both, and can repeat them. A macro's `do ... while (0)` cannot."""
        repeating = (
            each for each in self.loops if each.body and each.condition.compact not in ("0", "false")
        )
        return [loop for loop in repeating if other in loop]

    @property
    def guard(self) -> Place | None:
        """The `if` without an `else` that holds nothing but this."""
        return next((each for each in self.branches[:1] if each.sides == [[self]]), None)

    @property
    def is_divergent(self) -> bool:
        """May some threads of a block reach it while others do not?"""
        tested_first = (each for each in self.around if each.statement.type != "do_statement")
        return any(each.condition.varies_by_thread for each in tested_first)

    @property
    def function(self) -> Node | None:
        return syntax.enclosing(self.statement, *FUNCTIONS)

    @property
    def signature(self) -> tuple[str, list[str]]:
        """The names of its function and of that one's parameters."""
        if not (function := self.function):
            return "", []
        return declared_name(function), [declared_name(each) for each in syntax.parameters_of(function)]

    @property
    def shared_names(self) -> frozenset[str]:
        """Its function's shared arrays, pointers into them, and volatile pointers."""
        return shared_names(self.function) if self.function else frozenset()

    def barrier(self, scope: str) -> str | None:
        """The statement that makes a warp, a block or a grid wait here, in the function's own idiom."""
        function = syntax.enclosing(self.statement, "function_definition")
        above = (function.text or b"")[: self.statement.start_byte - function.start_byte] if function else b""
        if not (group := re.search(_GROUPS[scope], above.decode(errors="replace"))):
            return _PLAIN_BARRIERS.get(scope)
        name = next(filter(None, group.groups()))
        free_call = re.search(rf"[\w:]*\bsync\({name}\);", text_of(function))
        return free_call[0] if free_call else f"{name}.sync();"

    def unused_name(self, wanted: str) -> str:
        return name_not_in(text_of(scope_of(self.statement)), wanted)

    # Edits

    @property
    def editor(self) -> Editor:
        return Editor(self.source)

    @property
    def lines(self) -> list[str]:
        return self.editor.lines_of(self.statement)

    def insert_before(self, lines: Lines) -> list[Edit]:
        return self.editor.insert_before(self.statement, lines)

    def insert_after(self, lines: Lines) -> list[Edit]:
        return self.editor.insert_after(self.statement, lines)

    def append(self, lines: Lines) -> list[Edit]:
        """At the end of its body."""
        return self.body[-1].insert_after(lines)

    def replace(self, lines: Lines) -> list[Edit]:
        return self.editor.replace(self.statement, lines)

    def remove(self) -> list[Edit]:
        return self.editor.remove(self.statement)

    def cut(self, lines: Lines, at: Sequence[Place], instead: bool = False) -> list[Edit]:
        """Makes two of this `if`, with the lines between them.

        Each side is cut above its first statement that is in `at`, which is dropped with `instead`.
        Gives nothing if a variable or the condition's value would not survive the cut.
        """
        uppers, lowers = [], []
        for side in self.sides:
            uppers.append(list(takewhile(lambda each: each not in at, side)))
            lowers.append(side[len(uppers[-1]) + instead :])
            used = {str(name) for each in lowers[-1] for name in each.expressions("identifier")}
            if any(_declared_by(each.statement) & used for each in uppers[-1]):
                return []
        condition = self.condition
        changed = {str(target) for upper in uppers for each in upper for target in each.targets}
        may_change = condition.elements or changed.intersection(map(text_of, walk(condition.node)))
        if may_change and any(uppers) and any(lowers):
            return []
        return self.replace([*self._with_sides(uppers), *lines, *self._with_sides(lowers)])

    def _with_sides(self, sides: list[list[Place]]) -> list[str]:
        editor = self.editor
        taken, otherwise = (
            editor.lines_of(*_with_comments(side[0].statement, side[-1].statement)) if side else []
            for side in [*sides, []][:2]
        )
        if not taken:
            return editor.block(f"if (!({self.condition}))", otherwise) if otherwise else []
        lines = editor.block(f"if ({self.condition})", taken)
        return [*lines[:-1], *editor.block("} else", otherwise)] if otherwise else lines


def _declared_by(statement: Node) -> set[str]:
    return set(map(declared_name, statement.children_by_field_name("declarator")))


def _with_comments(first: Node, last: Node) -> tuple[Node, Node]:
    """The ends of a run of statements, its comments included."""
    while (above := first.prev_sibling) and above.type == "comment" and not _ends_a_statements_line(above):
        first = above
    ends_block = neighbour(last, 1) is None
    while (below := last.next_sibling) and below.type == "comment":
        if not ends_block and not _ends_a_statements_line(below):
            break
        last = below
    return first, last


def _ends_a_statements_line(comment: Node) -> bool:
    before = comment.prev_sibling
    return bool(before and before.is_named and before.end_point[0] == comment.start_point[0])
