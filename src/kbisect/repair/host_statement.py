"""The statements of Python that run on the host: they allocate, launch, and choose streams."""

import ast
from pathlib import Path
from typing import Self

import libcst as cst

from kbisect.code.jit import jit_module
from kbisect.code.python_syntax import syntax_of
from kbisect.repair.python_statement import Statement


class HostStatement(Statement):
    @classmethod
    def at(cls, path: Path, data: bytes, line: int) -> Self | None:
        if not (syntax := syntax_of(data)):
            return None
        for node in reversed(syntax.statements(syntax.module)):
            if (span := syntax.span(node)).start.line <= line <= span.end.line:
                return cls(path, syntax, node, jit_module(data))
        return None

    @property
    def calls(self) -> list[ast.Call]:
        return [each for each in self.nodes if isinstance(each, ast.Call)]

    @property
    def contexts(self) -> list[tuple[Self, ast.withitem]]:
        """Of the `with` statements around it, innermost first."""
        holders = (each for each in self.around if isinstance(each.node, cst.With))
        return [
            (each, item) for each in holders if isinstance(each.tree, ast.With) for item in each.tree.items
        ]

    def name_for(self, module: str) -> str | None:
        """How its file spells a module, such as `torch` or `numba.cuda`."""
        return self.module.name_for(module)
