"""The statements of a Numba kernel, and edits to them that leave every other line as it is."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
    action: str = field(default="", compare=False)  # read, write, atomic or sync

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
    def outward(self) -> list[Statement]:
        """Itself, then the branches and loops around it. An `elif` counts as its `if`."""
        around = []
        for node in (self.node, *self.syntax.ancestors(self.node)):
            if isinstance(node, cst.FunctionDef):
                break
            if isinstance(node, cst.BaseStatement) and isinstance(
                self.syntax.parent(node), cst.IndentedBlock
            ):
                around.append(Statement(self.path, self.syntax, node))
        return around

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
        return Statement(self.path, self.syntax, self.node.with_changes(body=block, leading_lines=()))

    def replace(self, new: Replacement) -> list[Edit]:
        changes = {self.node: _in_place_of(self.node, _nodes(new))}
        old, patched = self.syntax.module.bytes, self.syntax.module.visit(_Replacer(changes)).bytes
        return [Edit(Source(self.path, old), 0, len(old), patched.decode(errors="surrogateescape"))]

    @property
    def _code(self) -> str:
        return self.syntax.text(self.node)

    def _statements_in(self, block: cst.CSTNode | None) -> list[Statement]:
        if isinstance(block, cst.SimpleStatementSuite):  # on the line of its `if`
            return [
                Statement(
                    self.path,
                    self.syntax,
                    cst.SimpleStatementLine(block.body, trailing_whitespace=block.trailing_whitespace),
                )
            ]
        return (
            [Statement(self.path, self.syntax, each) for each in block.body]
            if isinstance(block, cst.IndentedBlock)
            else []
        )


def statement_at(file: str, line: int, action: str) -> Statement | None:
    """Nothing outside a function that Numba compiles."""
    if not (syntax := syntax_of(Path(file).read_bytes())):
        return None
    for function in jit_functions(syntax):
        inside = syntax.find(cst.SimpleStatementLine, cst.BaseCompoundStatement, function.body)
        if holders := [
            each for each in inside if syntax.span(each).start.line <= line <= syntax.span(each).end.line
        ]:
            node = Statement(Path(file), syntax, holders[-1]).outward[0].node
            return Statement(Path(file), syntax, node, action)
    return None


def jit_functions(syntax: Syntax) -> Iterator[cst.FunctionDef]:
    for function in reversed(syntax.find(cst.FunctionDef, cst.FunctionDef)):
        decorators = "".join(map(syntax.text, function.decorators))
        if re.search(r"\bjit\b", decorators) or re.search(
            rf"\bjit(\(.*\))?\({function.name.value}\b", "".join(syntax.lines)
        ):
            yield function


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
    def __init__(self, changes: Mapping[cst.BaseStatement, list[cst.BaseStatement]]) -> None:
        self._changes = changes

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        pairs = zip(original_node.body, updated_node.body, strict=True)
        body = [
            visited if each is old else each
            for old, visited in pairs
            for each in self._changes.get(old, [old])
        ]
        return updated_node.with_changes(body=body)
