"""What the agent asks of the CPU device. devices/cpu/native/api/operators.cc is the other side."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import torch

from _kbisect.pytorch.spans import Rows

CPU = torch.device("cpu")

_device = ctypes.CDLL(None)
_device.kbisect_bytes_behind.argtypes = [ctypes.c_uint64]
_device.kbisect_bytes_behind.restype = ctypes.c_uint64
_device.kbisect_catch_up.argtypes = [ctypes.c_void_p]
_device.kbisect_submit_operator.argtypes = [
    ctypes.c_char_p,
    ctypes.c_void_p,
    ctypes.c_void_p,
    ctypes.c_uint64,
    ctypes.c_int,
]


class Operand(NamedTuple):
    """The part of one tensor that an operator reads or, with a result, writes."""

    tensor: torch.Tensor
    rows: Sequence[Rows]
    result: torch.Tensor | None = None  # on the host, with the same strides
    is_marker: bool = False  # a fresh tensor is filled with NaNs, to show what is left unwritten


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor of the CPU that shares its bytes."""
    storage = tensor.untyped_storage()
    address = _device.kbisect_bytes_behind(storage.data_ptr())
    shared = torch._C._construct_storage_from_data_pointer(address, CPU, storage.nbytes())
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU)
    alias.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def catch_up() -> None:
    """Brings memory up to date for an operator on the current stream."""
    _check(_device.kbisect_catch_up(_stream()))


def submit(name: str, operands: Sequence[Operand], makes_nan: bool = False) -> None:
    """Those that are read come first."""
    tables, fields = [], []
    for tensor, rows, result, is_marker in (each for each in operands if each.rows):
        tables.append(table := _words([number for each in rows for number in each]))
        source = 0 if result is None else result.data_ptr()
        fields += [ctypes.addressof(table), len(rows), source, tensor.data_ptr()]
        fields.append(tensor.element_size() * is_marker)
    _check(_device.kbisect_submit_operator(name.encode(), _stream(), _words(fields), len(tables), makes_nan))


def refuse(what: str) -> None:
    _device.kbisect_refuse(what.encode())


def _words(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * len(numbers))(*numbers)


def _stream() -> int:
    return int(torch._C._cuda_getCurrentRawStream(0))


def _check(error: int) -> None:
    if error:  # which a kernel has left behind, and PyTorch now reports in its own words
        torch.cuda.synchronize()
