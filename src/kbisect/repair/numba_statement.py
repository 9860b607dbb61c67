"""The statements of a Numba kernel, and edits to them that leave every other line as it is."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import libcst as cst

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

    @property
    def tree(self) -> ast.stmt:
        return ast.parse(self._code).body[0]

    def text_of(self, part: ast.AST) -> str:
        """A part of `tree`, as the user wrote it."""
        return ast.get_source_segment(self._code, part) or ast.unparse(part)

    @property
    def line(self) -> int:
        return self.syntax.span(self.node).start.line

    @property
    def around(self) -> list[Statement]:
        """The statements of its function that hold it, innermost first. An `elif` counts as its `if`."""
        nodes = takewhile(lambda node: node is not self.function, self.syntax.ancestors(self.node))
        return [
            replace(self, node=node)
            for node in nodes
            if isinstance(node, cst.BaseStatement) and isinstance(self.syntax.parent(node), cst.IndentedBlock)
        ]

    @property
    def guard(self) -> Statement | None:
        """The `if` without an `else` that holds nothing but this."""
        return next((each for each in self.around[:1] if each.is_plain_if and each.body == [self]), None)

    @property
    def block(self) -> list[Statement]:
        """Itself and its neighbours."""
        return self._statements_in(self.syntax.parent(self.node))

    @property
    def body(self) -> list[Statement]:
        return self._statements_in(self.node.body) if isinstance(self.node, _COMPOUND) else []

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, (cst.For, cst.While))

    @property
    def is_plain_if(self) -> bool:
        return isinstance(self.node, cst.If) and not self.node.orelse

    @property
    def is_barrier(self) -> bool:
        return bool(re.fullmatch(r"[\w.]*sync(threads|warp)\(.*\)", ast.unparse(self.tree)))

    @property
    def function(self) -> cst.FunctionDef | None:
        return next(
            (each for each in self.syntax.ancestors(self.node) if isinstance(each, cst.FunctionDef)), None
        )

    @property
    def cuda(self) -> str:
        """The file's name for numba.cuda."""
        found = re.search(
            r"([\w.]+)\.(threadIdx|grid\(|shared\.|syncthreads|jit\b)",
            self.syntax.text(self.function or self.node),
        )
        return found[1] if found else "cuda"

    def barrier(self, scope: str) -> str | None:
        """The statement that makes a warp or a block wait here."""
        return {"warp": f"{self.cuda}.syncwarp()", "block": f"{self.cuda}.syncthreads()"}.get(scope)

    def unused_name(self, wanted: str) -> str:
        return name_not_in(self.syntax.text(self.function or self.node), wanted)

    def with_body(self, body: Replacement) -> Statement:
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
        module = self.syntax.module
        replacement = cst.FlattenSentinel(_in_place_of(self.node, _nodes(new)))
        old, patched = module.bytes, module.visit(_Replacer(self.node, replacement)).bytes
        return [Edit(Source(self.path, old), 0, len(old), patched.decode(errors="surrogateescape"))]

    def cut(self, barrier: Statement | str, at: Statement) -> list[Edit]:
        """Makes two of this `if`, with the barrier between them and `at` first in the second.

        If `at` is the barrier, it moves. Gives nothing if the condition may change on the way.
        """
        if not self.is_plain_if or not isinstance(tree := self.tree, ast.If):
            return []
        index = self.body.index(at)
        upper, lower = self.body[:index], self.body[index + (at == barrier) :]
        reads_memory = any(isinstance(each, ast.Subscript) for each in ast.walk(tree.test))
        changes = any(_names(each.tree, ast.Store) & _names(tree.test, ast.Load) for each in upper)
        if upper and lower and (reads_memory or changes):
            return []
        above, below = ([self.with_body(half)] if half else [] for half in (upper, lower))
        return self.replace([*above, barrier, *below])

    @property
    def _code(self) -> str:
        return self.syntax.text(self.node)

    def _statements_in(self, block: cst.CSTNode | None) -> list[Statement]:
        if isinstance(block, cst.SimpleStatementSuite):  # on the line of its `if`
            line = cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace)
            return [replace(self, node=line)]
        nodes = block.body if isinstance(block, cst.IndentedBlock) else ()
        return [replace(self, node=each) for each in nodes]


def statement_at(path: Path, data: bytes, line: int) -> Statement | None:
    """Nothing outside a function that Numba compiles."""
    if not (syntax := syntax_of(data)):
        return None
    for function in _jit_functions(syntax):
        for node in reversed(syntax.find(cst.SimpleStatementLine, cst.BaseCompoundStatement, function.body)):
            span = syntax.span(node)
            is_in_a_block = isinstance(syntax.parent(node), cst.IndentedBlock)  # an `elif` is not
            if is_in_a_block and span.start.line <= line <= span.end.line:
                return Statement(path, syntax, node)
    return None


def _jit_functions(syntax: Syntax) -> Iterator[cst.FunctionDef]:
    for function in reversed(syntax.find(cst.FunctionDef, cst.FunctionDef)):
        decorators = "".join(map(syntax.text, function.decorators))
        if re.search(r"\bjit\b", decorators) or re.search(
            rf"\bjit(\(.*\))?\({function.name.value}\b", "".join(syntax.lines)
        ):
            yield function


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}


def _nodes(statements: Replacement) -> list[cst.BaseStatement]:
    return [cst.parse_statement(each) if isinstance(each, str) else each.node for each in statements]


def _in_place_of(old: cst.BaseStatement, new: list[cst.BaseStatement]) -> list[cst.BaseStatement]:
    """The comments above and beside a statement outlive it."""
    if not new or old in new:
        return new
    first = new[0].with_changes(leading_lines=getattr(old, "leading_lines", ()))
    if isinstance(old, cst.SimpleStatementLine) and isinstance(first, cst.SimpleStatementLine):
        first = first.with_changes(trailing_whitespace=old.trailing_whitespace)
    return [first, *new[1:]]


class _Replacer(cst.CSTTransformer):
    def __init__(self, old: cst.BaseStatement, new: cst.FlattenSentinel[cst.BaseStatement]) -> None:
        self._old, self._new = old, new

    def on_leave(self, original_node: cst.CSTNode, updated_node: cst.CSTNode) -> Any:
        return self._new if original_node is self._old else updated_node
