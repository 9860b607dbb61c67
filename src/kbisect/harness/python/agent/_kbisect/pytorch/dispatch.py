"""Chooses which of PyTorch's operators are computed on the host, and registers them for CUDA tensors."""

import re
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from _kbisect import operands
from _kbisect.pytorch import device, spans
from _kbisect.pytorch.operators import Operator, unobserved

# These launch no kernel: they allocate, or change how a tensor sees its memory.
_WITHOUT_KERNELS = re.compile(
    r"(empty(_strided|_permuted)?|resize_|set_|record_stream|is_set_to|is_pinned|_?pin_memory|_resize_output_?|"
    r"_efficientzerotensor|_fused_sdp_choice|_use_(cudnn|miopen)_\w+|_nested_\w+|_batch_norm_impl_index)(\.\w+)?"
)
# These are the same for every device, but then choose a kernel of CUDA's by themselves.
_CHOOSING_KERNELS = (
    "convolution",
    "convolution_backward",
    "_convolution",
)

_library = torch.library.Library("aten", "IMPL")


def take_over() -> None:
    # Their kernels are machine code too, and without them PyTorch falls back on plain operators.
    torch._C._set_cudnn_enabled(False)
    for name in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(False)
    copy = _original("copy_", "CUDA")
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    ours = [name[6:] for name in names if name.startswith("aten::")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are overridden
        for name in filter(_has_kernel, dict.fromkeys([*ours, *_CHOOSING_KERNELS])):
            _register(name, _item if name == "_local_scalar_dense" else _computed(name))
        _register("copy_", lambda *arguments: _copy(copy, *arguments))
        for name in ("allclose", "equal"):
            _register(name, _remembering(name, _computed(name)))
            _register(name, _remembering(name, _original(name, "CPU")), "CPU")


def _has_kernel(name: str) -> bool:
    returns = torch._C._get_schema(*_split(name)).returns
    is_view = any(each.alias_info and not each.alias_info.is_write for each in returns)
    return not is_view and not _WITHOUT_KERNELS.fullmatch(name)


def _split(name: str) -> tuple[str, str]:
    packet, _, overload = name.partition(".")
    return f"aten::{packet}", overload


def _original(name: str, key: str) -> Callable[..., Any]:
    kernel = torch.library.get_kernel(f"aten::{name}", key)
    return partial(kernel.call_boxed, torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)))


def _register(name: str, kernel: Callable[..., Any], key: str = "CUDA") -> None:
    def enter(*arguments: Any, **options: Any) -> Any:
        # torch.compile would otherwise trace the agent's own code.
        is_watched = "torch._dynamo" in sys.modules and torch._C._dynamo.eval_frame.set_eval_frame(None)
        try:
            with unobserved():
                return kernel(*arguments, **options)
        finally:
            if is_watched:
                torch._C._dynamo.eval_frame.set_eval_frame(is_watched)

    _library.m.impl(name, key, enter, False)


_operator = cache(Operator)


def _computed(name: str) -> Callable[..., Any]:
    return lambda *arguments, **options: _operator(name)(*arguments, **options)


def _remembering(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A failed `assert torch.allclose(f(x), g(x))` holds neither result any more."""
    defaults = {"rtol": 1e-5, "atol": 1e-8} if name == "allclose" else {}

    def compare(first: torch.Tensor, second: torch.Tensor, *others: Any) -> Any:
        is_equal = kernel(first, second, *others)
        limits = defaults | dict(zip(defaults, others, strict=False))
        operands.last_unequal[:] = [] if is_equal else [((first, second), limits)]
        return is_equal

    return compare


def _item(tensor: torch.Tensor) -> Any:
    """Through a real copy, which experiments can spoil."""
    return tensor.cpu().item()


def _copy(original: Any, target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> Any:
    """Copies to and from the host, and plain ones, stay cudaMemcpy calls, and wait as those do."""
    if target.is_cuda and source.is_cuda and not _is_plain(target, source):
        return _operator("copy_")(target, source)
    if source.is_cuda and target.is_cpu:
        device.submit("aten::copy_", [device.Operand(source, spans.whole(source))])
    return original(target, source, non_blocking)


def _is_plain(target: torch.Tensor, source: torch.Tensor) -> bool:
    alike = [(each.dtype, each.shape, each.is_conj(), each.is_neg()) for each in (target, source)]
    return bool(alike[0] == alike[1] and target.is_contiguous() and source.is_contiguous())
