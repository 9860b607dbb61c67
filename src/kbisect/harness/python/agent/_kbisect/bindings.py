"""Points cuda-bindings at the CPU device. Its own CUDA runtime is stripped, so preloading cannot reach it."""

import os
from typing import Any


def attach(cyruntime: Any) -> None:
    """Cython modules, such as CuPy's, take each function from this table when they are imported."""
    import ctypes  # only now, since every Python that a test starts loads this file

    if not hasattr(ctypes.CDLL(None), "kbisect_refuse_call"):
        return
    device = ctypes.CDLL("libcuda.so.1")
    suffix = "_ptsz" * (os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") not in ("", "0"))
    for name, capsule in cyruntime.__pyx_capi__.items():
        if entry := getattr(device, name + suffix, None) or getattr(device, f"{name}_v2{suffix}", None):
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), entry)
