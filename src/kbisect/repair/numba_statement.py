"""The statements of a Numba kernel."""

import ast
import re
from typing import Self

from kbisect.code.jit import Dialect
from kbisect.repair.edits import Edit
from kbisect.repair.python_statement import Statement


class NumbaStatement(Statement):
    dialect = Dialect.NUMBA

    @property
    def is_barrier(self) -> bool:
        return bool(re.fullmatch(r"[\w.]*sync(threads|warp)\(.*\)", ast.unparse(self.tree)))

    @property
    def cuda(self) -> str:
        """The file's name for numba.cuda."""
        found = re.search(
            r"([\w.]+)\.(threadIdx|grid\(|shared\.|syncthreads|jit\b)",
            self.syntax.text(self.function or self.node),
        )
        return found[1] if found else "cuda"

    def barrier(self, scope: str) -> str | None:
        return {"warp": f"{self.cuda}.syncwarp()", "block": f"{self.cuda}.syncthreads()"}.get(scope)

    def cut(self, barrier: Statement | str, at: Self) -> list[Edit]:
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


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, use)}
