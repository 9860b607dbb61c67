"""The statements of a Triton kernel: what they call, and where their values come from."""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from kbisect.code.jit import Dialect
from kbisect.repair.python_statement import Statement

_PARAMETERS = {"load": ("pointer", "mask", "other"), "store": ("pointer", "value", "mask")}
_COMMUTING = (ast.Add, ast.Mult, ast.BitAnd, ast.BitOr)


class TritonCall(NamedTuple):
    """A load or a store."""

    node: ast.Call
    arguments: dict[str, ast.expr]  # by the names of Triton's parameters; without those that are None

    @property
    def pointer(self) -> ast.expr:
        return self.arguments["pointer"]


class TritonStatement(Statement):
    dialect = Dialect.TRITON

    def operation(self, part: ast.AST) -> str | None:
        """The function of triton.language that this part calls."""
        return self.module.operation(part.func) if isinstance(part, ast.Call) else None

    def spelling(self, operation: str) -> str | None:
        """The file's name for a function of triton.language."""
        return self.module.spelling(operation)

    def barrier(self, scope: str) -> str | None:
        """Triton has none for a warp, and none for the grid."""
        name = self.spelling("debug_barrier")
        return f"{name}()" if name and scope == "block" else None

    @property
    def is_barrier(self) -> bool:
        return isinstance(self.tree, ast.Expr) and self.operation(self.tree.value) == "debug_barrier"

    @property
    def loads(self) -> list[TritonCall]:
        return list(self._calls("load"))

    @property
    def stores(self) -> list[TritonCall]:
        return list(self._calls("store"))

    def with_arguments(self, call: TritonCall, arguments: Mapping[str, str]) -> str:
        """The text of a load or a store that has these too, or instead."""
        given = self._arguments_of(call.node)
        text = self.with_text(
            {given[name]: new for name, new in arguments.items() if name in given}, call.node
        )
        added = "".join(f", {name}={new}" for name, new in arguments.items() if name not in given)
        head = text.removesuffix(")").rstrip().removesuffix(",")
        return head + added + text[len(head) :]

    def value_of(self, part: ast.expr) -> str:
        """A text that is equal for expressions of equal value, in this statement or a later one."""
        at, part = self.traced(part)
        match part:
            case ast.Name(name):
                return f"{name}{[each.line for each in at.definitions(name)]}"
            case ast.BinOp(_, operator, _) if isinstance(operator, _COMMUTING):
                return f"{type(operator).__name__}({', '.join(sorted(at.operands(part, type(operator))))})"
        nodes = list(ast.iter_child_nodes(part))
        inner = (each.value if isinstance(each, ast.keyword) else each for each in nodes)
        texts = [at.value_of(each) if isinstance(each, ast.expr) else ast.dump(each) for each in inner]
        labels = [getattr(part, "attr", type(part).__name__), *(getattr(each, "arg", "") for each in nodes)]
        return f"{labels}{texts}" if nodes else ast.dump(part)

    def operands(self, part: ast.expr, operator: type[ast.operator]) -> list[str]:
        """The `value_of` each, as of the three in `a & b & c`."""
        at, part = self.traced(part)
        if isinstance(part, ast.BinOp) and isinstance(part.op, operator):
            return at.operands(part.left, operator) + at.operands(part.right, operator)
        return [at.value_of(part)]

    def traced(self, part: ast.expr) -> tuple[Self, ast.expr]:
        """For a variable that only names a calculation, that calculation and its statement."""
        found = self.definitions(part.id) if isinstance(part, ast.Name) else []
        if len(found) != 1 or found[0].line >= self.line or not (assignment := found[0].assignment):
            return self, part
        is_certain = any(found[0] in level.block for level in (self, *self.around))
        has_calls = any(isinstance(each, ast.Call) for each in found[0].nodes)
        return (self, part) if has_calls or not is_certain else found[0].traced(assignment[1])

    def tensor_of(self, pointer: ast.expr) -> str:
        """The variable from which a pointer starts: the first of its sum."""
        match pointer:
            case ast.BinOp(first) | ast.Subscript(first):
                return self.tensor_of(first)
            case ast.Name(name):
                for each in self.definitions(name):
                    if each.line < self.line and each.assignment:
                        return each.tensor_of(each.assignment[1])
        return ast.unparse(pointer)

    def tensors_behind(self, part: ast.expr) -> set[str]:
        """Those from which anything is loaded on the way to its value."""
        nodes = list(ast.walk(part))
        found = {self.tensor_of(each.pointer) for each in self.loads if each.node in nodes}
        sources = [at for each in nodes if isinstance(each, ast.Name) for at in self.definitions(each.id)]
        for source in sources:  # which grows
            found |= {source.tensor_of(each.pointer) for each in source.loads}
            sources += {at for name in source.used for at in source.definitions(name)} - set(sources)
        return found

    def _calls(self, operation: str) -> Iterator[TritonCall]:
        for node in self.nodes:
            if isinstance(node, ast.Call) and self.operation(node) == operation:
                given = self._arguments_of(node).items()
                arguments = {name: value for name, value in given if ast.unparse(value) != "None"}
                if "pointer" in arguments:
                    yield TritonCall(node, arguments)

    def _arguments_of(self, call: ast.Call) -> dict[str, ast.expr]:
        names = [*_PARAMETERS[self.operation(call) or ""], *map(str, range(len(call.args)))]
        return dict(zip(names, call.args, strict=False)) | {
            each.arg or "": each.value for each in call.keywords
        }
