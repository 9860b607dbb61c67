"""One launch as the CPU device saw it. The layouts are those of native/checks/snapshot.cc."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kbisect.model.kernels import Triple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FIRST_LAUNCH = -1
CHUNK_SIZE = 256
WAS_SET, READ, WRITTEN = 1, 2, 4
CHUNK = [("address", "u8"), *((name, "u1", CHUNK_SIZE) for name in ("before", "after", "uses"))]
TOUCH = [
    ("address", "u8"),
    *((name, "u4") for name in ("block", "thread", "epoch")),
    *((name, "u1") for name in ("size", "is_shared", "reads", "writes")),
]


@dataclass(frozen=True)
class Snapshot:
    grid: Triple
    block: Triple
    shared: int
    cooperative: bool
    parameters: tuple[bytes, ...]
    variables: Mapping[int, str]  # the symbol at each address
    allocations: tuple[tuple[int, int], ...]  # address and size
    chunk_data: bytes
    touch_data: bytes
    cluster: Triple | None = None  # if the launch gives it, and not the kernel
    opaque_input: str = ""  # what it needs that only the driver can make

    @property
    def chunks(self) -> NDArray[np.void]:
        """The global memory that it touched, in order of address."""
        return _records(self.chunk_data, CHUNK)

    @property
    def touches(self) -> NDArray[np.void]:
        """Its first accesses, in the order in which they ran."""
        return _records(self.touch_data, TOUCH)


def _records(data: bytes, fields: list[Any]) -> NDArray[np.void]:
    import numpy as np  # every command loads this module, and few need NumPy

    layout: np.dtype[np.void] = np.dtype(fields)
    return np.frombuffer(data, layout)
