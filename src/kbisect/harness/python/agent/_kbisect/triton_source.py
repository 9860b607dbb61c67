"""A Triton kernel as one module: with the helpers and constants that it names, and without comments."""

import ast
import enum
import math
import sys
from itertools import chain, count
from types import ModuleType
from typing import Any

# Those of the script that kbisect writes around it.
_TAKEN = ("main", "ramp", "unpacked", "base64", "zlib")
_LIBRARIES = ("triton", "torch")


class Inexpressible(Exception):
    pass


class Script:
    def __init__(self) -> None:
        self._bound: dict[str, object] = dict.fromkeys(_TAKEN, self)
        self._bound |= {name: sys.modules.get(name) for name in _LIBRARIES}
        self._imports: list[str] = []
        self._definitions: list[str] = []  # each after those that it needs

    @property
    def text(self) -> str:
        return "\n\n\n".join(["\n".join(self._imports), *self._definitions])

    def expression(self, value: Any, wanted: str) -> str:
        """What stands for the value in the script. `wanted` names it, if it needs a name."""
        language = sys.modules["triton.language"]
        if isinstance(value, (language.constexpr, enum.Enum)):
            return self.expression(value.value, wanted)
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        for kind in (bool, int, float, str):
            if isinstance(value, kind):
                return repr(kind(value))
        if value is None:
            return "None"
        if isinstance(value, (tuple, list, language.tuple)):
            return self.tuple_of([self.expression(each, wanted) for each in value], value)
        if isinstance(value, language.dtype) and not value.is_ptr() and not value.is_block():
            return repr(value)
        if isinstance(value, ModuleType) or callable(value):
            return self.name_for(value, getattr(value, "__name__", wanted).rpartition(".")[2])
        raise Inexpressible(f"it uses {wanted}, which is a {type(value).__name__}")

    def tuple_of(self, parts: list[str], like: object) -> str:
        if not (fields := getattr(like, "_fields", None)):
            return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
        maker = self.name_for(sys.modules["collections"], "collections")
        return f"{maker}.namedtuple({type(like).__name__!r}, {fields!r})({', '.join(parts)})"

    def name_for(self, value: Any, wanted: str) -> str:
        """Defines it, once. Two modules may use one name for different things."""
        names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
        name = next(each for each in names if self._bound.get(each, value) is value)
        if name not in self._bound:
            self._bound[name] = value
            self._define(name, value)
        return name

    def _define(self, name: str, value: Any) -> None:
        home, own = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
        if isinstance(value, ModuleType):
            if not _is_at_hand(value.__name__):
                raise Inexpressible(f"it uses the module {value.__name__} as a whole")
            self._imports.append(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif isinstance(value, sys.modules["triton.language"].constexpr):
            self._definitions.append(f"{name} = triton.language.constexpr({self.expression(value, name)})")
        elif _is_at_hand(home) and getattr(sys.modules[home], own, None) is value:
            self._imports.append(f"from {home} import {own}" + f" as {name}" * (name != own))
        elif isinstance(value, sys.modules["triton.runtime.jit"].JITCallable):
            self._definitions.append(self._function(name, value))
        elif callable(value):
            raise Inexpressible(f"it uses {name}, which is not a function of Triton's")
        else:
            self._definitions.append(f"{name} = {self.expression(value, name)}")

    def _function(self, name: str, function: Any) -> str:
        [tree] = ast.parse(function.src).body
        assert isinstance(tree, ast.FunctionDef)
        scope = function.get_capture_scope()
        names = (each for each in ast.walk(tree) if isinstance(each, ast.Name))
        own = {each.id for each in names if isinstance(each.ctx, ast.Store)}
        own |= {each.arg for each in ast.walk(tree) if isinstance(each, ast.arg)}
        inside = _Renamer(self, {key: value for key, value in scope.items() if key not in own}, own)
        body = tree.body[bool(ast.get_docstring(tree)) :] or [ast.Pass()]
        tree.name, tree.body, tree.returns = name, [inside.visit(each) for each in body], None
        tree.args = _Renamer(self, scope, set()).visit(tree.args)
        return f"@{_decorator(function)}\n{ast.unparse(tree)}"


class _Renamer(ast.NodeTransformer):
    """Has the script define each global name, and what is taken from the project's modules."""

    def __init__(self, script: Script, scope: dict[str, Any], own: set[str]) -> None:
        self._script, self._scope, self._own = script, scope, own

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._named(self._scope[node.id], node.id) if node.id in self._scope else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        holder = self._value(node.value)
        if _is_the_projects(holder) and hasattr(holder, node.attr):
            return self._named(getattr(holder, node.attr), node.attr)
        return self.generic_visit(node)

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            holder = self._value(node.value)
            return getattr(holder, node.attr, None) if _is_the_projects(holder) else None
        return self._scope.get(node.id) if isinstance(node, ast.Name) else None

    def _named(self, value: Any, wanted: str) -> ast.expr:
        return ast.Name(self._script.name_for(value, f"{wanted}_" if wanted in self._own else wanted))


def _is_at_hand(module: str) -> bool:
    """Wherever PyTorch and Triton are."""
    return module in sys.modules and module.partition(".")[0] in (*_LIBRARIES, *sys.stdlib_module_names)


def _is_the_projects(holder: object) -> bool:
    return isinstance(holder, ModuleType) and not _is_at_hand(holder.__name__)


def _decorator(function: Any) -> str:
    if not isinstance(function, sys.modules["triton.runtime.jit"].JITFunction):
        return "triton.constexpr_function"
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline")
    options = ", ".join(f"{name}={value!r}" for name in names if (value := getattr(function, name)))
    return f"triton.jit({options})" if options else "triton.jit"
