"""Computes one of PyTorch's operators with its CPU kernel, as work on the current stream."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from _kbisect.pytorch import device, philox, spans
from _kbisect.pytorch.cpu_kernels import STATISTICS, Arguments, cpu_kernel, mapped, written_by
from _kbisect.pytorch.device import CPU, Operand

_CUDA = torch.device("cuda", 0)
_ABOVE_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU).add(torch._C.DispatchKey.Python)

# What the schemas do not tell.
_OVERWRITES = re.compile(
    r"(_foreach_)?(copy|fill|zero)_|(normal|uniform|random|bernoulli|exponential|geometric|cauchy|log_normal)_"
)
_WRITES_SOME = re.compile(
    r"(_index_put_impl|index_(copy|fill|add|reduce)|scatter\w*|masked_(fill|scatter)|put)_"
)
_READS_SOME = re.compile(r"index|index_select|gather|take|masked_select")
_MAY_BE_ON_HOST = re.compile(r"indices|\w*lengths|batch_sizes|scalars|state_steps")


@contextmanager
def unobserved() -> Iterator[None]:
    """The test's modes and its autocast are for its own operators."""
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_ABOVE_KERNELS), torch.no_grad():
        yield


class Operator:
    def __init__(self, name: str) -> None:
        self._packet, _, overload = name.partition(".")
        self._op = getattr(getattr(torch.ops.aten, self._packet), overload or "default")
        self._parameters = {each.name: each for each in self._op._schema.arguments}
        self._written = written_by(self._op)
        self._kernel = cpu_kernel(self._op)

    def __call__(self, *values: Any, **options: Any) -> Any:
        if not self._kernel:
            return device.refuse(f"PyTorch's operator {self._op.name()} has no CPU kernel")
        given = dict(zip(self._parameters, values, strict=False)) | options
        device.catch_up()
        hosted = {name: self._on_host(name, value) for name, value in given.items()}
        is_seeded = torch.Tag.nondeterministic_seeded in self._op.tags
        with self._seeded(given.get("generator"), hosted) if is_seeded else nullcontext():
            results = self._kernel(hosted)
        reads, writes = list(self._reads(given, hosted)), list(self._writes(given, hosted))
        homes = {
            id(result): tensor for name in self._written for tensor, result in _pairs(name, given, hosted)
        }

        def on_device(result: torch.Tensor) -> torch.Tensor:
            if id(result) in homes:
                return homes[id(result)]
            result = result.resolve_conj().resolve_neg()
            result = result if spans.extent(result) == result.numel() else result.contiguous()
            made = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=_CUDA)
            writes.append(Operand(made, spans.whole(made), result))
            return made

        results = mapped(on_device, results)
        device.submit(f"aten::{self._packet}", reads + writes, self._makes_nan(given, reads, writes))
        if self._tells_the_host(given):
            torch.cuda.current_stream().synchronize()
        return results

    @contextmanager
    def _seeded(self, generator: torch.Generator | None, hosted: Arguments) -> Iterator[None]:
        """CUDA's generator decides the numbers and moves on, and the CPU's is left as it was."""
        if generator is None:
            generator = torch.cuda.default_generators[0]
        offset, state = generator.get_offset(), torch.get_rng_state()
        torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)) % 2**32)
        try:
            yield
        finally:
            torch.set_rng_state(state)
        if not philox.redraw(self._op.name(), hosted, generator):
            generator.set_offset(offset + 4)

    def _on_host(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.device):
            return CPU
        if isinstance(value, torch.Generator):
            return None
        if isinstance(value, (int, float, complex)) and "Tensor" in str(self._parameters[name].type):
            is_allowed = torch._C._should_allow_numbers_as_tensors(self._packet)
            return value if is_allowed else _number(value)
        return mapped(lambda tensor: self._tensor_on_host(name, tensor), value)

    def _tensor_on_host(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cuda:
            if tensor.dim() and not _MAY_BE_ON_HOST.fullmatch(name):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices, "
                    f"cuda:0 and {tensor.device}! (when checking argument {name} of {self._op.name()})"
                )
            return tensor
        alias = device.on_host(tensor)
        # Its new bytes arrive when its stream gets that far, which may be later.
        return _scratch(alias) if name in self._written else alias

    def _reads(self, given: Arguments, hosted: Arguments) -> Iterator[Operand]:
        for name in given:
            if self._parameters[name].is_out or (name == "self" and self._ignores_self):
                continue
            for tensor, _ in _pairs(name, given, hosted):
                if name == "self" and _READS_SOME.fullmatch(self._packet):
                    yield Operand(tensor, spans.elements(tensor, self._picked(tensor, hosted)))
                else:
                    yield Operand(tensor, spans.whole(tensor))

    @property
    def _ignores_self(self) -> bool:
        return bool(_OVERWRITES.fullmatch(self._packet) or _WRITES_SOME.fullmatch(self._packet))

    def _picked(self, tensor: torch.Tensor, hosted: Arguments) -> torch.Tensor:
        """The same selection, made among the offsets of its elements."""
        others = [value for name, value in hosted.items() if name not in ("self", "out", "sparse_grad")]
        is_listed = self._packet == "index"
        pick: Callable[..., Any] = torch.ops.aten.index.Tensor if is_listed else getattr(torch, self._packet)
        return pick(spans.offsets(tensor), *others)

    def _writes(self, given: Arguments, hosted: Arguments) -> Iterator[Operand]:
        for name in self._written:
            for tensor, result in _pairs(name, given, hosted):
                if result.shape != tensor.shape:
                    tensor.resize_(result.shape)
                    if spans.extent(result) == result.numel():
                        tensor.as_strided_(result.shape, result.stride())
                if result.stride() != tensor.stride():
                    result = _scratch(device.on_host(tensor)).copy_(result)
                if name in STATISTICS or _WRITES_SOME.fullmatch(self._packet):
                    yield Operand(tensor, spans.changed(tensor, device.on_host(tensor), result), result)
                else:
                    yield Operand(tensor, spans.whole(tensor), result, self._marks(tensor, given))

    def _marks(self, tensor: torch.Tensor, given: Arguments) -> bool:
        value = given.get("value") if self._packet == "fill_" else None
        is_whole = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
        return isinstance(value, float) and math.isnan(value) and is_whole

    def _makes_nan(self, given: Arguments, reads: list[Operand], writes: list[Operand]) -> bool:
        if self._ignores_self or not any(_holds_nan(each.result) for each in writes):
            return False
        return not any(map(_holds_nan, [*given.values(), *(each.tensor for each in reads)]))

    def _tells_the_host(self, given: Arguments) -> bool:
        """Its result, or the size of that, depends on the data. On a GPU too it then waits for its stream."""
        if self._packet == "index":
            return any(each is not None and each.dtype == torch.bool for each in given["indices"])
        tags = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
        return any(tag in self._op.tags for tag in tags) and given.get("output_size") is None


def _pairs(name: str, given: Arguments, hosted: Arguments) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each of an argument's CUDA tensors, with what stood for it on the host."""
    sides = [
        value if isinstance(value, (list, tuple)) else [value]
        for value in (given.get(name), hosted.get(name))
    ]
    return [
        pair for pair in zip(*sides, strict=True) if isinstance(pair[0], torch.Tensor) and pair[0].is_cuda
    ]


def _holds_nan(value: object) -> bool:
    if isinstance(value, torch.Tensor) and value.is_floating_point() and value.element_size() > 1:
        return bool((device.on_host(value) if value.is_cuda else value).isnan().any())
    return isinstance(value, float) and math.isnan(value)


def _scratch(alias: torch.Tensor) -> torch.Tensor:
    copy = alias.as_strided([spans.extent(alias)], [1]).clone().as_strided(alias.shape, alias.stride())
    if alias.is_conj() or alias.is_neg():
        raise NotImplementedError("kbisect cannot write to a lazily conjugated or negated tensor")
    return copy


def _number(value: complex) -> torch.Tensor:
    wide = {float: torch.float64, complex: torch.complex128}.get(type(value))
    return torch.tensor(value, dtype=wide, device=CPU)
