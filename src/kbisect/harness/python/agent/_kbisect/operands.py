"""Reads what a failed check compared: numbers, or the shapes and the worst element of arrays."""

import ast
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

Compared = tuple[object, object]

# Calls that can be made again, because they change nothing.
_PURE = re.compile(
    r"f?abs|a?m(ax|in)|sum|mean|norm|sqrt|len|int|float|get|item|tolist|copy_to_host|as(numpy|array|type)|"
    r"array|arange|ravel|reshape|flatten|all|any|is(nan|inf|finite)|approx|(ones|zeros|full)(_like)?|cumsum|dot|"
    r"cpu|cuda|numpy|detach|to|half|double|bfloat16|contiguous|clone|view|(un)?squeeze|transpose|permute|t|tensor|"
    r"square|pow|exp|log|(log_)?softmax|matmul|eq|ne|l[te]|g[te]|clamp|count_nonzero|numel|size"
)
_COMPARING = re.compile(r"(all|is)close|(array_)?equal|assert_?\w*(close|equal)\w*|\w*grad\w*check", re.I)
_WRAPPING = re.compile(r"all|any|bool|get|item|assertTrue|assertFalse")
# Those of the checks of NumPy, PyTorch and unittest.
_PARAMETERS = (("actual", "desired"), ("actual", "expected"), ("first", "second"), ("x", "y"), ("a", "n"))
_TOLERANCES = ("rtol", "atol", "rel_tol", "abs_tol", "delta")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_CLOSE_BY_DEFAULT = {"rtol": 1e-5, "atol": 1e-8}
_MAX_SIZES, _MAX_NAME = 12, 40
_UNREADABLE = object()

# What a library's own comparison last found unequal, with its tolerances. Its arguments may be gone by now.
last_unequal: list[tuple[Compared, dict[str, Any]]] = []


class Operands:
    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self.unreadable: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        self.copies = 0  # from the device, if they brought all that was compared

    def note_sizes(self, frame: FrameType) -> None:
        for name, value in frame.f_locals.items():
            if type(value) is int and name.isidentifier() and len(self.sizes) < _MAX_SIZES:
                self.sizes.setdefault(name, value)

    def read(
        self, check: ast.AST | None, frame: FrameType, frames: Sequence[FrameType], compared: Compared | None
    ) -> None:
        """`frames` are all, innermost first. `compared` is what pytest saw beside an operator."""
        if not isinstance(check, ast.expr):
            return
        core = _unwrapped(check)
        is_comparing = isinstance(core, ast.Call) and bool(_COMPARING.fullmatch(_callee(core)))
        if isinstance(core, ast.Compare):
            nodes = [core.left, core.comparators[0]]
        elif isinstance(core, ast.Call):
            nodes = _arguments(core)[: 2 if is_comparing else 1]
        else:
            nodes = [core]
        names = [_name(node, role) for node, role in zip(nodes, _PARAMETERS[0], strict=False)]
        seen, limits = _seen_by_library(frames[: frames.index(frame)])
        if core is check and isinstance(core, ast.Compare) and len(core.ops) == 1:
            seen = compared
        if isinstance(core, ast.Call) and is_comparing and _callee(core).endswith("check"):
            if not seen:  # its arguments are a function and its inputs
                return
            nodes, names = [core, core], ["analytical", "numerical"]
        elif isinstance(core, ast.Call) and _callee(core) in ("allclose", "equal") and last_unequal:
            seen, limits = last_unequal[0]
        sides: list[Any] = (
            list(seen) if seen and len(nodes) == 2 else [self._evaluate(node, frame) for node in nodes]
        )
        if isinstance(core, ast.Call) and is_comparing and not limits:
            if re.search(r"(\w(p|py)|torch)\.(all|is)close$", ast.unparse(core.func)):
                limits |= _CLOSE_BY_DEFAULT
            given = (each for each in core.keywords if each.arg in _TOLERANCES)
            limits |= {each.arg: self._evaluate(each.value, frame) for each in given if each.arg}
        for index, side in enumerate(sides):
            if type(side).__name__.startswith("Approx"):
                sides[index] = side.expected
                limits = {"rtol": side.rel or 1e-6 * (not side.abs), "atol": side.abs or 1e-12}
        is_ordering = isinstance(core, ast.Compare) and isinstance(core.ops[0], _ORDERINGS)
        if is_ordering and isinstance(nodes[1], ast.Constant):
            names[1] = "limit"
        limits = {name: float(value) for name, value in limits.items() if isinstance(value, (int, float))}
        readable = {name: side for name, side in zip(names, sides, strict=True) if side is not _UNREADABLE}
        self._describe(readable, limits)
        self.values |= limits
        on_device = [_is_on_device(side) for side in sides if hasattr(side, "shape")]
        has_numbers = not all(isinstance(self.values[name], str) for name in self.values.keys() - limits)
        self.copies = len(on_device) * (all(on_device) and has_numbers and not self.unreadable)

    def _evaluate(self, node: ast.expr, frame: FrameType) -> Any:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        if all(_PURE.fullmatch(_callee(each)) for each in calls):
            code = compile(ast.Expression(node), "<check>", "eval")
            return eval(code, {**frame.f_globals, **frame.f_locals})
        self.unreadable[ast.unparse(node)] = "it is computed by a call, and the result was not kept"
        return _UNREADABLE

    def _describe(self, sides: Mapping[str, Any], limits: Mapping[str, float]) -> None:
        import numpy as np

        arrays = {name: np.asarray(_on_host(side)) for name, side in sides.items()}
        arrays = {name: each for name, each in arrays.items() if each.dtype.kind in "biufc"}
        shapes = {f"{name}.shape": str(each.shape) for name, each in arrays.items() if each.ndim}
        if not shapes:
            self.values |= {name: _plain(each.item()) for name, each in arrays.items()}
            return
        self.values |= shapes  # all that is left, if they do not fit
        elements = np.broadcast_arrays(*arrays.values())
        with np.errstate(all="ignore"):
            first, last = (np.asarray(elements[end], complex) for end in (0, -1))
            if len(elements) == 2:
                excess = abs(first - last) - limits.get("atol", 0) - limits.get("rtol", 0) * abs(last)
                excess = np.where(first == last, -np.inf, excess)
                lenient = np.where(np.isnan(first) & np.isnan(last), -np.inf, excess)
                excess = excess if (lenient <= 0).all() else lenient  # not all checks let NaNs match
            else:
                excess = np.where(np.isfinite(first), -np.inf, np.inf)
            excess = np.where(np.isnan(excess), np.inf, excess)
        if not (count := int((excess > 0).sum())):
            return
        self.sizes |= {"worst": (worst := int(excess.argmax())), "mismatched": count}
        found = {
            f"{name}[worst]" if arrays[name].ndim else name: _plain(each.flat[worst].item())
            for name, each in zip(arrays, elements, strict=True)
        }
        if excess.ndim > 1:
            found["worst"] = str(tuple(map(int, np.unravel_index(worst, excess.shape))))
        self.values = {**found, **limits, **shapes}


def _seen_by_library(frames: Sequence[FrameType]) -> tuple[Compared | None, dict[str, Any]]:
    for frame in frames if any("gradcheck" in each.f_code.co_name for each in frames) else reversed(frames):
        for names in _PARAMETERS if _COMPARING.fullmatch(frame.f_code.co_name) else ():
            if (known := frame.f_locals).keys() >= set(names):
                limits = {name: known[name] for name in _TOLERANCES if name in known}
                sides = known[names[0]], known[names[1]]
                if frame.f_globals["__name__"] == "torch.testing._comparison" and limits.get("rtol") is None:
                    with suppress(TypeError):  # they are no tensors
                        limits["rtol"], limits["atol"] = frame.f_globals["default_tolerances"](*sides)
                return sides, limits
    return None, {}


def _arguments(call: ast.Call) -> list[ast.expr]:
    """With the `a` of `a.allclose(b)`, and those given by name."""
    given = [*call.args, *(each.value for each in call.keywords if each.arg in sum(_PARAMETERS, ()))]
    is_method = len(given) == 1 and _callee(call) in ("allclose", "isclose", "equal")
    return [call.func.value, *given] if is_method and isinstance(call.func, ast.Attribute) else given


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _unwrapped(node: ast.expr) -> ast.expr:
    """`not (a == b).all()` is about `a == b`."""
    if isinstance(node, ast.UnaryOp):
        return _unwrapped(node.operand)
    if isinstance(node, ast.Call) and _WRAPPING.fullmatch(_callee(node)):
        if node.args:
            return _unwrapped(node.args[0])
        if isinstance(node.func, ast.Attribute):
            return _unwrapped(node.func.value)
    return node


def _name(node: ast.expr, role: str) -> str:
    text = ast.unparse(node)
    is_told_better = len(text) > _MAX_NAME or isinstance(node, (ast.Constant, ast.List)) or "approx(" in text
    return role if is_told_better else f"({text})" if isinstance(node, (ast.BinOp, ast.UnaryOp)) else text


def _is_on_device(value: Any) -> bool:
    return bool(value.is_cuda if hasattr(value, "is_cuda") else hasattr(value, "__cuda_array_interface__"))


def _on_host(value: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_conj()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    if not hasattr(value, "__cuda_array_interface__"):
        return value
    return value.copy_to_host() if hasattr(value, "copy_to_host") else value.get()


def _plain(number: complex) -> object:
    return str(number) if isinstance(number, complex) else number
