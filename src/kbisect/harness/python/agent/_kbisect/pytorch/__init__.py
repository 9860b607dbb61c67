"""Has PyTorch run on the CPU device. Its wheel holds only machine code, so its own kernels cannot."""

import os
from typing import Any

from _kbisect import run

_KNOWN = "2.14"


def prepare() -> None:
    """Before PyTorch reads its settings."""
    if run.WANTS_PTX:
        # The caching allocator would hide overruns and unwritten memory.
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        # Or some of its operators would be its own Triton kernels.
        os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
        for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NVML_BASED_CUDA_CHECK"):
            os.environ.pop(name, None)


def attach(torch: Any) -> None:
    version = torch.__version__
    if not torch.version.cuda:
        run.note_obstacle(
            f"PyTorch {version} is not built for CUDA. Install its CUDA build, which needs no GPU: "
            f"pip install --force-reinstall 'torch=={_KNOWN}.*'"
        )
    elif run.WANTS_PTX and not version.startswith(f"{_KNOWN}."):
        unknown = f"the CPU device knows PyTorch {_KNOWN}, and this is {version}. Install that, or use a GPU."
        run.note_obstacle(unknown)
        torch.cuda._lazy_init = lambda: run.give_up(unknown)
    elif run.WANTS_PTX:
        from _kbisect.pytorch import dispatch

        dispatch.take_over()
        if run.SEED is not None:
            torch.manual_seed(int(run.SEED))
