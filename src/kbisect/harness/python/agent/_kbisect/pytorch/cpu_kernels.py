"""For each operator, what computes on the CPU that which its CUDA kernel does."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

Arguments = dict[str, Any]
Kernel = Callable[[Arguments], Any]

STATISTICS = ("running_mean", "running_var")

_NARROW = (torch.float16, torch.bfloat16)
# CUDA's kernels keep these sums in float. Some of the CPU's do not, or take only one type at a time.
_SUMS_IN_FLOAT = re.compile(
    r"(add|badd|b|addb)?mm_?|addmv_?|v?dot|_addmm_activation|_?convolution\w*|\w+_norm(_\w+)?|\w*loss\w*|"
    r"_(log_)?softmax\w*|cum(sum|prod)_?|embedding_dense_backward"
)
_KEEPS_STATISTICS = re.compile(r"(native_(layer|batch)|_native_batch|_batch|_fused_rms)_norm(?!_backward)\w*")


def mapped(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """An argument or a result, with each of its tensors changed."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(mapped(change, each) for each in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def written_by(op: Any) -> list[str]:
    """Its parameters that it writes. Batch norm's schema does not own up to the statistics."""
    return [
        each.name
        for each in op._schema.arguments
        if (each.alias_info and each.alias_info.is_write) or each.name in STATISTICS
    ]


def cpu_kernel(op: Any) -> Kernel | None:
    if "out_dtype" in (names := [each.name for each in op._schema.arguments]) and op._opname.endswith("mm"):
        return lambda arguments: _product_as(op, arguments)
    has_own = torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")
    if not (function := op if has_own else decomposition_table.get(op)):
        return None
    keywords = {each.name for each in op._schema.arguments if each.kwarg_only}

    def plain(arguments: Arguments) -> Any:
        values = (arguments[name] for name in names if name in arguments and name not in keywords)
        return function(*values, **{name: arguments[name] for name in keywords & arguments.keys()})

    def kernel(arguments: Arguments) -> Any:
        if not _SUMS_IN_FLOAT.fullmatch(op._opname):
            try:
                return plain(arguments)
            except RuntimeError as error:
                if not re.search("not implemented for '(Half|BFloat16)'|dtype (Half|BFloat16)", str(error)):
                    raise
        return _in_float(op, plain, arguments)

    return kernel


def _in_float(op: Any, kernel: Kernel, arguments: Arguments) -> Any:
    """Computes with narrow tensors widened, and rounds once at the end."""
    originals: dict[torch.Tensor, torch.Tensor] = {}

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype in _NARROW:
            originals[wide := tensor.float()] = tensor
            return wide
        return tensor

    def written_back(tensor: torch.Tensor) -> torch.Tensor:
        return originals[tensor].resize_(tensor.shape).copy_(tensor) if tensor in originals else tensor

    wide = {name: mapped(widened, value) for name, value in arguments.items()}
    asked = next((arguments[name] for name in ("dtype", "input_dtype") if arguments.get(name)), None)
    if not originals and asked not in _NARROW:
        return kernel(arguments)
    _require_one_type(op, arguments)
    if wide.get("half_to_float"):
        wide["half_to_float"], asked = False, torch.float32
    wide |= {name: torch.float32 for name in ("dtype", "input_dtype") if wide.get(name) in _NARROW}
    results = kernel(wide)
    mapped(written_back, [wide.get(name) for name in written_by(op)])
    if any(each.alias_info for each in op._schema.returns):
        return mapped(lambda each: originals.get(each, each), results)
    return _narrowed(op, arguments, results, asked or next(iter(originals.values())).dtype)


def _narrowed(op: Any, arguments: Arguments, results: Any, dtype: torch.dtype) -> Any:
    def like(model: torch.dtype, value: Any) -> Any:
        return mapped(lambda each: each.to(model) if each.dtype == torch.float32 else each, value)

    if not isinstance(results, tuple):
        return like(dtype, results)
    if _KEEPS_STATISTICS.fullmatch(op._opname):
        return like(arguments["input"].dtype, results[0]), *results[1:]
    weight = arguments.get("weight")
    if op._opname.endswith("_backward") and weight is not None and "input" in arguments:
        return like(arguments["input"].dtype, results[0]), *like(weight.dtype, results[1:])
    return like(dtype, results)


def _require_one_type(op: Any, arguments: Arguments) -> None:
    """Widening must not make a product work that a GPU refuses."""
    if re.search("mm|mv|dot|convolution$", op._opname):
        types = {each.dtype for each in arguments.values() if isinstance(each, torch.Tensor)}
        if len(types) > 1:
            raise RuntimeError(f"{op.name()} expected one dtype, but got {sorted(types, key=str)}")


def _product_as(op: Any, arguments: Arguments) -> Any:
    """Only CUDA has products whose result is wider than their factors."""
    others = {
        name: mapped(torch.Tensor.float, each) for name, each in arguments.items() if name != "out_dtype"
    }
    out = arguments.get("out")
    result = op.overloadpacket(**{name: each for name, each in others.items() if name != "out"})
    return result.to(arguments["out_dtype"]) if out is None else out.resize_(result.shape).copy_(result)
