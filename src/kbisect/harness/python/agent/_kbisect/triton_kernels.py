"""Has Triton compile with the right lines, and hand the CPU device PTX."""

import os
import sys
from hashlib import sha256
from typing import Any

from _kbisect import inductor, run, triton_launches, triton_tuning

_KNOWN = "3.8"


def prepare() -> None:
    """Before Triton reads its settings."""
    inductor.prepare()
    os.environ["TRITON_DISABLE_LINE_INFO"] = "0"
    if run.WANTS_PTX:
        # Triton compiles its helper again for each new path.
        runtime = os.path.realpath(os.path.join(os.environ["KBISECT_RUN"], "libcuda.so.1"))
        os.environ["TRITON_LIBCUDA_PATH"] = os.path.dirname(runtime)


def attach(triton: Any) -> None:
    compiler: Any = sys.modules["triton.compiler.compiler"]
    if not triton.__version__.startswith(f"{_KNOWN}."):
        unknown = f"the CPU device knows Triton {_KNOWN}, and this is {triton.__version__}."
        if run.WANTS_PTX:
            compiler.make_backend = lambda _: run.give_up(f"{unknown} Install that, or use a GPU.")
        return
    _key_by_file(compiler.ASTSource)
    inductor.keep_places(sys.modules["triton.runtime.jit"].JITCallable)
    if run.WANTS_PTX:
        _hand_over_ptx(triton, compiler.CompiledKernel)
        triton_launches.attach(compiler.CompiledKernel)
        triton_tuning.attach(triton.runtime.Autotuner)


def note_interpreter(_: Any) -> None:
    if os.environ.get("TRITON_INTERPRET", "0") != "0":
        run.note_obstacle("TRITON_INTERPRET is set, so no kernel runs as it would on a GPU. Unset it.")


def _key_by_file(source: Any) -> None:
    """Or a copy of the project would be given kernels whose lines are in the original."""
    plain = source.hash
    source.hash = lambda self: sha256(os.fsencode(plain(self) + _file_of(self.fn))).hexdigest()


def _file_of(function: Any) -> str:
    return f"{function.file_name}:{function.def_file_line_number}"


def _hand_over_ptx(triton: Any, compiled_kernel: Any) -> None:
    backend = sys.modules["triton.backends.nvidia.compiler"].CUDABackend
    backend.make_cubin = lambda _, ptx, *others: ptx.encode()
    # A key of its own keeps these from any GPU's run. Triton's own reads half a gigabyte to make one.
    built = os.stat(sys.modules["triton._C.libtriton"].__file__ or "")
    key = f"ptx-{triton.__version__}-{built.st_size}-{built.st_mtime_ns}"
    sys.modules["triton.runtime.cache"].triton_key = lambda: key  # type: ignore[attr-defined]
    load = compiled_kernel._init_handles

    def load_by_name(kernel: Any) -> None:
        if kernel.module is None:
            ptx = triton_launches.ptx_of(kernel)
            told = f"// kbisect signature {_signature(kernel.src)}\n// kbisect instance {_instance(kernel)}"
            kernel.kernel = f"{ptx}\n{told}".encode()
        load(kernel)

    compiled_kernel._init_handles = load_by_name


def _signature(source: Any) -> str:
    """Triton compiles constants, and integers that are 1, into the kernel. A tuple ends what is told."""
    words = []
    for at, (name, kind) in enumerate(getattr(source, "signature", {}).items()):
        if not isinstance(kind, str) or kind.startswith("tensordesc"):
            break
        value = source.constants.get((at,), kind)
        if (at,) not in source.constants:
            words.append(f"{name}:{kind}")
        elif isinstance(value := getattr(value, "value", value), int):
            words.append(f"{name}={value:d}")
    return " ".join(words)


def _instance(kernel: Any) -> str:
    """As in `scale_kernel<BLOCK=256, num_warps=4>`."""
    source, words = kernel.src, []
    for path, value in getattr(source, "constants", {}).items():
        parameter, value = source.fn.params[path[0]], getattr(value, "value", value)
        if parameter.is_constexpr and isinstance(value, (int, float)):
            words.append(f"{parameter.name}={value}")
    types = (each[1:] for each in getattr(source, "signature", {}).values() if str(each).startswith("*"))
    words = [*dict.fromkeys(types), *words, f"num_warps={kernel.metadata.num_warps}"]
    return f"{kernel.name}<{', '.join(words)}>"
