"""One launch with its arguments and its data, free of the addresses that they had."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kbisect.code.symbols import demangle
from kbisect.commands.repro.kernel import NoProgram
from kbisect.model import Triple
from kbisect.model.snapshot import CHUNK_SIZE, READ, WAS_SET, WRITTEN, Snapshot

C_TYPES = {
    "float": "f4", "double": "f8", "int": "i4", "unsigned int": "u4", "long": "i8", "unsigned long": "u8",
    "short": "i2", "unsigned short": "u2", "signed char": "i1", "unsigned char": "u1",
}  # fmt: skip
_OTHER_NAMES = {
    "unsigned": "u4", "uint": "u4", "char": "i1", "uchar": "u1", "bool": "u1", "long long": "i8",
    "unsigned long long": "u8", "size_t": "u8", "np.float16": "f2",
}  # fmt: skip
_MAX_BYTES = 64 << 20
_ALIGNMENT = 16
_GIVEN = READ | WAS_SET
RAMP = 7  # simplified data counts from 1 to this, again and again

Bytes = NDArray[np.uint8]


class Pointer(NamedTuple):
    buffer: int
    offset: int


@dataclass(frozen=True)
class Argument:
    name: str
    c_type: str
    data: bytes
    pointers: Mapping[int, Pointer]  # by their offset in it

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """Nothing unless it is one number."""
        return None if "*" in self.c_type else dtype_of(self.c_type)

    @property
    def buffers(self) -> set[int]:
        return {pointer.buffer for pointer in self.pointers.values()}


@dataclass(frozen=True)
class Buffer:
    name: str
    values: NDArray[Any]
    uses: Bytes  # of each byte
    pointers: Mapping[int, Pointer]
    address: int
    symbol: str | None = None  # of a __device__ or __constant__ variable

    @property
    def is_output(self) -> bool:
        return bool((self.uses & WRITTEN).any())

    @property
    def inputs(self) -> NDArray[np.bool_]:
        """Which values the kernel is given. The others do not matter."""
        return self._values_used_as(_GIVEN)

    @property
    def ramp(self) -> NDArray[Any]:
        return (1 + np.arange(len(self.values)) % RAMP).astype(self.values.dtype)

    @property
    def is_ramp(self) -> bool:
        return bool(self.inputs.any() and (self.values == self.ramp).all())

    def set_spans(self, keeps_unset: bool) -> list[tuple[int, int]]:
        """The values to copy to the device: with `keeps_unset`, not those that are read unset."""
        is_set = ~(self._values_used_as(READ) & keeps_unset)
        edges = np.flatnonzero(np.diff(is_set, prepend=False, append=False)).tolist()
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _values_used_as(self, uses: int) -> NDArray[np.bool_]:
        return np.asarray((self.uses & _GIVEN == uses).reshape(len(self.values), -1).any(axis=1))


@dataclass(frozen=True)
class Scene:
    grid: Triple
    block: Triple
    shared: int
    cooperative: bool
    arguments: tuple[Argument, ...]
    buffers: tuple[Buffer, ...]
    keeps_unset: bool  # the bug is a read of unwritten memory
    cluster: Triple | None = None

    def with_buffer(self, index: int, values: NDArray[Any]) -> "Scene":
        buffers = list(self.buffers)
        buffers[index] = replace(buffers[index], values=values)
        return replace(self, buffers=tuple(buffers))


def dtype_of(c_type: str) -> np.dtype[Any] | None:
    """Of a number, or of the numbers that a pointer points to."""
    name = " ".join(re.sub(r"\b(const|volatile|std::)|\*", " ", c_type).split())
    if sized := re.fullmatch(r"(u?int(?:8|16|32|64))_t", name):
        return np.dtype(sized[1])
    code = (C_TYPES | _OTHER_NAMES).get(name.rstrip("234") if "*" in c_type else name)
    return np.dtype(code) if code and c_type.count("*") < 2 else None


def image_of(snapshot: Snapshot, field: str, start: int, size: int) -> Bytes:
    """Zero where the launch did not come near."""
    chunks = snapshot.chunks
    first = start // CHUNK_SIZE
    image = np.zeros((-(-(start + size) // CHUNK_SIZE) - first, CHUNK_SIZE), np.uint8)
    rows = (chunks["address"] // CHUNK_SIZE).astype(np.int64) - first
    inside = (rows >= 0) & (rows < len(image))
    image[rows[inside]] = chunks[field][inside]
    return image.ravel()[start % CHUNK_SIZE :][:size]


def scene_of(
    snapshots: Sequence[Snapshot],
    parameters: Sequence[tuple[str, str]],
    keeps_unset: bool,
    overrun: int | None,
) -> Scene:
    """Of runs of one launch. The allocation near `overrun` keeps its bounds; others are cut to fit."""
    first = snapshots[0]
    if first.opaque_input:
        raise NoProgram(f"the kernel uses {first.opaque_input}, which cannot be saved as data")
    if len(parameters) != len(first.parameters):
        raise NoProgram("the kernel's parameters could not be read from its source")
    aimed = [_pointers_in(data, first) for data in first.parameters]
    chunks = first.chunks
    stored = np.where(chunks["uses"] & READ, chunks["before"], 0).tobytes()
    targets = {address for each in (*aimed, _pointers_in(stored, first)) for address in each.values()}
    spans = list(_spans(snapshots, targets, overrun))
    if sum(end - start for start, end in spans) > _MAX_BYTES:
        raise NoProgram(f"its data spans more than {_MAX_BYTES >> 20} MB")

    def located(addresses: Mapping[int, int]) -> dict[int, Pointer]:
        holders = {
            at: max(bisect_right(spans, (address, 1 << 64)) - 1, 0) for at, address in addresses.items()
        }
        return {at: Pointer(index, addresses[at] - spans[index][0]) for at, index in holders.items()}

    arguments = tuple(
        Argument(name, c_type, data, located(pointers))
        for (c_type, name), data, pointers in zip(parameters, first.parameters, aimed, strict=True)
    )
    buffers: list[Buffer] = []
    for index, (start, end) in enumerate(spans):
        image = partial(image_of, start=start, size=end - start)
        uses = np.bitwise_or.reduce([image(each, "uses") for each in snapshots])
        before = np.bitwise_or.reduce([image(each, "before") for each in snapshots])
        data = np.where(uses & _GIVEN == _GIVEN, before, 0).astype(np.uint8)
        owner = next((each for each in arguments if index in each.buffers), None)
        name = _name_for(owner, symbol := first.variables.get(start))
        if any(each.name == name for each in buffers):
            name += str(index)
        sample = np.where(uses & WRITTEN, image(snapshots[-1], "after"), data).astype(np.uint8)
        declared = dtype_of(owner.c_type) if owner and "*" in owner.c_type else None
        dtype = declared or _guess(sample, first, start, end)
        values = data if len(data) % dtype.itemsize else data.view(dtype)
        buffer = Buffer(name, values, uses, located(_pointers_in(data.tobytes(), first)), start, symbol)
        is_ramp = len(values) > 1 and buffer.inputs.any() and (values == buffer.ramp)[buffer.inputs].all()
        buffers.append(replace(buffer, values=buffer.ramp) if is_ramp else buffer)
    return Scene(
        first.grid,
        first.block,
        first.shared,
        first.cooperative,
        arguments,
        tuple(buffers),
        keeps_unset,
        first.cluster,
    )


def _name_for(owner: Argument | None, symbol: str | None) -> str:
    if symbol:
        return f"{demangle(symbol).rpartition('::')[2]}_data"
    if not owner:
        return "data"
    return owner.name if "*" in owner.c_type else f"{owner.name}_data"


def _pointers_in(data: bytes, snapshot: Snapshot) -> dict[int, int]:
    """By their offsets. The device's addresses are so high that no other word looks like one."""
    words = np.frombuffer(data[: len(data) // 8 * 8], np.uint64)
    return {
        8 * int(at): int(words[at])
        for start, size in snapshot.allocations
        for at in np.flatnonzero((words >= start) & (words <= start + size))
    }


def _spans(
    snapshots: Sequence[Snapshot], targets: set[int], overrun: int | None
) -> Iterator[tuple[int, int]]:
    """A pool's allocation is cut before each pointer into it, unless the kernel works right up to that."""
    touched = np.unique(np.concatenate(list(map(_touched, snapshots))))

    def ends_within(low: int, high: int) -> list[int]:
        first, last = np.searchsorted(touched, (low, high))
        return [int(touched[first]), int(touched[last - 1])] if last > first else []

    allocations = sorted(snapshots[0].allocations)
    exact = overrun and min(
        allocations, key=lambda each: max(each[0] - overrun, overrun - sum(each)), default=None
    )
    for start, size in allocations:
        end = start + size
        if (start, size) == exact or start in snapshots[0].variables:
            yield start, end
            continue
        pointers = sorted(each for each in targets if start <= each <= end)
        aligned = dict.fromkeys(each // _ALIGNMENT * _ALIGNMENT for each in pointers[1:])
        cuts = [each for each in aligned if not ends_within(each - CHUNK_SIZE, each)]
        for low, high in pairwise([start, *cuts, end + 1]):
            if used := ends_within(low, min(high, end)) + [each for each in pointers if low <= each < high]:
                first, last = min(used), max(used)
                yield first // _ALIGNMENT * _ALIGNMENT, max(min(last // 8 * 8 + 8, end), last + 1)


def _touched(snapshot: Snapshot) -> NDArray[np.int64]:
    starts: NDArray[np.int64] = snapshot.chunks["address"][:, None].astype(np.int64)
    return np.extract(snapshot.chunks["uses"] & (READ | WRITTEN), starts + np.arange(CHUNK_SIZE))


def _guess(data: Bytes, snapshot: Snapshot, start: int, end: int) -> np.dtype[Any]:
    """By the size of the accesses, and by whether the values make sense as floats."""
    touches = snapshot.touches
    sizes = touches["size"][(touches["address"] >= start) & (touches["address"] < end)]
    size = int(sizes.min()) if len(sizes) else 4
    size = size if size <= 8 else 4
    if size < 4 or len(data) % size:
        return np.dtype(f"u{size if not len(data) % size else 1}")
    floats = data.view(f"f{size}")
    with np.errstate(invalid="ignore"):
        is_moderate = (abs(floats) > 1e-12) & (abs(floats) < 1e12)
        is_sensible = is_moderate | (~np.isfinite(floats) & ~np.signbit(floats))
    is_float = is_sensible.sum() > 0.6 * np.count_nonzero(data.view(f"u{size}"))
    return np.dtype(f"f{size}" if is_float else f"i{size}")
