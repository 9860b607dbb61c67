"""The statements of a Python function, and edits to them that leave every other line as it is."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, ClassVar, Self

import libcst as cst

from kbisect.code.jit import Dialect, JitModule, jit_module
from kbisect.code.python_syntax import Syntax, syntax_of
from kbisect.code.source import Source
from kbisect.repair.edits import Edit
from kbisect.repair.structure import name_not_in

_COMPOUND = (cst.If, cst.For, cst.While)

Replacement = Sequence["Statement | str"]


@dataclass(frozen=True)
class Statement:
    path: Path
    syntax: Syntax
    node: cst.BaseStatement
    module: JitModule
    _known: dict[cst.CSTNode, Any] = field(default_factory=dict, compare=False, repr=False)

    dialect: ClassVar[Dialect]

    @classmethod
    def at(cls, path: Path, data: bytes, line: int) -> Self | None:
        """Nothing outside a function of its dialect."""
        function = (module := jit_module(data)).function_at(line)
        if not function or module.functions[function] != cls.dialect or not (syntax := syntax_of(data)):
            return None
        for node in reversed(syntax.statements(syntax.module)):
            span = syntax.span(node)
            if function.lineno < span.start.line <= line <= span.end.line:
                return cls(path, syntax, node, module)
        return None

    @cached_property
    def tree(self) -> ast.stmt:
        """A line of several statements is given as an `if True`, so that none of them is overlooked."""
        parts = ast.parse(self._code).body
        return parts[0] if len(parts) == 1 else ast.If(ast.Constant(True), parts, [])

    def text_of(self, part: ast.AST) -> str:
        """A part of `tree`, as the user wrote it."""
        return ast.get_source_segment(self._code, part) or ast.unparse(part)

    def with_text(self, parts: Mapping[ast.expr, str], within: ast.expr | None = None) -> str:
        """Its text, or that of a part of `tree`, with other text for these parts."""
        data = self._code.encode()
        lines = [0, *accumulate(map(len, data.splitlines(keepends=True)))]

        def span(part: ast.expr) -> tuple[int, int]:
            end = lines[(part.end_lineno or 0) - 1] + (part.end_col_offset or 0)
            return lines[part.lineno - 1] + part.col_offset, end

        (at, last), pieces = span(within) if within else (0, len(data)), []
        for part in sorted(parts, key=span):
            pieces += [data[at : span(part)[0]].decode(), parts[part]]
            at = span(part)[1]
        return "".join(pieces) + data[at:last].decode()

    @property
    def line(self) -> int:
        return self.syntax.span(self.node).start.line

    @property
    def around(self) -> list[Self]:
        """The statements of its function that hold it, innermost first. An `elif` counts as its `if`."""
        nodes = takewhile(lambda node: node is not self.function, self.syntax.ancestors(self.node))
        return [
            self._at(node)
            for node in nodes
            if isinstance(node, cst.BaseStatement)
            and isinstance(self.syntax.parent(node), (cst.IndentedBlock, cst.Module))
        ]

    @property
    def guard(self) -> Self | None:
        """The `if` without an `else` that holds nothing but this."""
        return next((each for each in self.around[:1] if each.is_plain_if and each.body == [self]), None)

    @property
    def block(self) -> list[Self]:
        """Itself and its neighbours."""
        return self._statements_in(self.syntax.parent(self.node))

    @property
    def body(self) -> list[Self]:
        return self._statements_in(self.node.body) if isinstance(self.node, _COMPOUND) else []

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, (cst.For, cst.While))

    @property
    def is_plain_if(self) -> bool:
        return isinstance(self.node, cst.If) and not self.node.orelse

    @property
    def function(self) -> cst.FunctionDef | None:
        return next(
            (each for each in self.syntax.ancestors(self.node) if isinstance(each, cst.FunctionDef)), None
        )

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Those of `tree`, less the statements on lines of their own within it."""
        inner, found, pending = len(self.within) > 1, [], list[ast.AST]([self.tree])
        while pending:
            found.append(node := pending.pop())
            children = ast.iter_child_nodes(node)
            pending += (each for each in children if not inner or _is_of_the_head(each, node))
        return found

    @cached_property
    def within(self) -> list[Self]:
        """Itself, and every statement that it holds on a line of its own."""
        return self._statements_under(self.node)

    @property
    def in_function(self) -> list[Self]:
        return self._statements_under(self.function.body) if self.function else []

    @cached_property
    def assigned(self) -> set[str]:
        names = (each for each in self.nodes if isinstance(each, ast.Name))
        return {each.id for each in names if isinstance(each.ctx, ast.Store)}

    @cached_property
    def used(self) -> set[str]:
        updated = [each.target for each in self.nodes if isinstance(each, ast.AugAssign)]
        names = (each for each in self.nodes if isinstance(each, ast.Name))
        return {each.id for each in names if isinstance(each.ctx, ast.Load) or each in updated}

    @property
    def assignment(self) -> tuple[str, ast.expr] | None:
        """The one variable that it sets, and the value: `a + b` for `a += b`."""
        match self.tree:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                return name, value
            case ast.AugAssign(ast.Name(name) as target, operator, operand):
                return name, ast.BinOp(target, operator, operand)
        return None

    def definitions(self, name: str) -> list[Self]:
        """The statements from which the variable may have its value here, nearest first."""
        found: list[Self] = []
        for level in (self, *self.around):
            if level.is_loop and (level != self or isinstance(level.tree, ast.While)):
                found += (each for each in level.within if name in each.assigned)
            for above in reversed(level.block[: level.block.index(level)]):
                found += (each for each in above.within if name in each.assigned)
                if name in above.assigned and above.assignment:
                    return found
        return found

    def barrier(self, scope: str) -> str | None:
        """The statement that makes a warp or a block wait here."""
        raise NotImplementedError

    def holders_with(self, other: Self) -> list[Self]:
        """The statements that are or hold both, innermost first."""
        return [each for each in (other, *other.around) if each in (self, *self.around)]

    def stretch_to(self, lower: Self) -> list[Self]:
        """Of the block that holds both, its statements from this one's to that one's. Else nothing."""
        shared = self.holders_with(lower)
        first, last = (
            [each for each in (end, *end.around) if each not in shared][-1:] for end in (self, lower)
        )
        block = last[0].block if first and last else []
        return block[block.index(first[0]) : block.index(last[0]) + 1] if block and first[0] in block else []

    def unused_name(self, wanted: str) -> str:
        return name_not_in(self.syntax.text(self.function or self.node), wanted)

    def with_body(self, body: Replacement) -> Self:
        """A copy of this branch or loop."""
        assert isinstance(self.node, _COMPOUND)
        old = self.node.body
        block = (
            old.with_changes(body=_nodes(body), footer=())
            if isinstance(old, cst.IndentedBlock)
            else cst.IndentedBlock(_nodes(body))
        )
        return replace(self, node=self.node.with_changes(body=block, leading_lines=()))

    def replace(self, new: Replacement) -> list[Edit]:
        return self.rewrite({self: new})

    def rewrite(self, changes: Mapping[Self, Replacement]) -> list[Edit]:
        """Replaces several statements of its file at once. One that is replaced may hold another."""
        module = self.syntax.module
        replacer = _Replacer({old.node: _nodes(new) for old, new in changes.items()})
        old, patched = module.bytes, module.visit(replacer).bytes
        return [Edit(Source(self.path, old), 0, len(old), patched.decode(errors="surrogateescape"))]

    @property
    def _code(self) -> str:
        return self.syntax.text(self.node)

    def _at(self, node: cst.BaseStatement) -> Self:
        """Always the same object, so that its tree is parsed once."""
        self._known.setdefault(self.node, self)
        known: Self = self._known.get(node) or self._known.setdefault(node, replace(self, node=node))
        return known

    def _statements_under(self, node: cst.CSTNode) -> list[Self]:
        return [self._at(each) for each in self.syntax.statements(node)]

    def _statements_in(self, block: cst.CSTNode | None) -> list[Self]:
        if isinstance(block, cst.SimpleStatementSuite):  # on the line of its `if`
            line = cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)
            return [replace(self, node=line)]
        nodes = block.body if isinstance(block, (cst.IndentedBlock, cst.Module)) else ()
        return [self._at(each) for each in nodes]


def _is_of_the_head(node: ast.AST, parent: ast.AST) -> bool:
    """The test of an `elif` belongs to its `if`."""
    is_elif = isinstance(node, ast.If) and isinstance(parent, ast.If) and node.col_offset == parent.col_offset
    return is_elif or not isinstance(node, ast.stmt)


def _nodes(statements: Replacement) -> list[cst.BaseStatement]:
    return [cst.parse_statement(each) if isinstance(each, str) else each.node for each in statements]


def _in_place_of(old: cst.CSTNode, new: list[cst.BaseStatement]) -> Sequence[cst.CSTNode]:
    """The comments above and beside a statement outlive it."""
    if old in new:
        return new
    above: Sequence[cst.EmptyLine] = getattr(old, "leading_lines", ())
    beside = old.trailing_whitespace if isinstance(old, cst.SimpleStatementLine) else None
    if not new:
        return [*above, *([cst.EmptyLine(comment=beside.comment)] if beside and beside.comment else [])]
    first = new[0].with_changes(leading_lines=above)
    if beside and isinstance(first, cst.SimpleStatementLine):
        first = first.with_changes(trailing_whitespace=beside)
    return [first, *new[1:]]


class _Replacer(cst.CSTTransformer):
    def __init__(self, changes: Mapping[cst.CSTNode, list[cst.BaseStatement]]) -> None:
        self._changes = changes

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> Any:
        if (new := self._changes.get(original_node)) is None:
            return updated_node
        nodes = _in_place_of(original_node, new)
        return cst.FlattenSentinel(updated_node if each is original_node else each for each in nodes)
