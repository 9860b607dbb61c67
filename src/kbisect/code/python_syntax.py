"""A Python file as libcst's tree, with each node's place and parent."""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeVar

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, ParentNodeProvider, PositionProvider

_Node = TypeVar("_Node", bound=cst.CSTNode)
_BLOCKS = (cst.IndentedBlock, cst.Module)
_Other = TypeVar("_Other", bound=cst.CSTNode)


class Syntax:
    def __init__(self, data: bytes) -> None:
        wrapper = MetadataWrapper(cst.parse_module(data), unsafe_skip_copy=True)
        self.module = wrapper.module
        self.lines = io.StringIO(data.decode(self.module.encoding), newline="").readlines()
        self._spans, self._parents = wrapper.resolve(PositionProvider), wrapper.resolve(ParentNodeProvider)

    def find(
        self, kind: type[_Node], other: type[_Other] | None = None, within: cst.CSTNode | None = None
    ) -> list[_Node | _Other]:
        """In source order."""
        found, pending = [], [within or self.module]
        while pending:
            if isinstance(node := pending.pop(), (kind, other or kind)):
                found.append(node)
            pending += reversed(node.children)
        return found

    def statements(self, within: cst.CSTNode) -> list[cst.BaseStatement]:
        """Those that begin a line of a block or the file, in source order. An `elif` is none."""
        found, pending = [], [within]
        while pending:
            node = pending.pop()
            if isinstance(node, cst.BaseStatement) and isinstance(self.parent(node), _BLOCKS):
                found.append(node)
            if not isinstance(node, (cst.SimpleStatementLine, cst.BaseExpression)):
                pending += reversed(node.children)
        return found

    def span(self, node: cst.CSTNode) -> CodeRange:
        return self._spans[node]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while parent := self.parent(node):
            yield (node := parent)

    def text(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def between(self, first: cst.CSTNode, second: cst.CSTNode) -> str:
        start, end = self.span(first).end, self.span(second).start
        return ("".join(self.lines[start.line - 1 : end.line - 1]) + self.lines[end.line - 1][: end.column])[
            start.column :
        ]


@lru_cache(maxsize=32)
def syntax_of(data: bytes) -> Syntax | None:
    """Nothing if it is not Python."""
    try:
        return Syntax(data)
    except (cst.ParserSyntaxError, SyntaxError, UnicodeDecodeError):
        return None
