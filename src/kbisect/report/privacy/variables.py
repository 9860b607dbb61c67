"""The only environment variables that a report shows: those known to change how CUDA code builds or runs."""

from collections.abc import Mapping

REPORTED = frozenset(
    {
        "CUBLAS_WORKSPACE_CONFIG",
        "CUDA_CACHE_DISABLE",
        "CUDA_DEVICE_MAX_CONNECTIONS",
        "CUDA_DEVICE_ORDER",
        "CUDA_DISABLE_PTX_JIT",
        "CUDA_FORCE_PTX_JIT",
        "CUDA_LAUNCH_BLOCKING",
        "CUDA_MANAGED_FORCE_DEVICE_ALLOC",
        "CUDA_MODULE_LOADING",
        "CUDA_VISIBLE_DEVICES",
        "CUDAARCHS",
        "CUPY_ACCELERATORS",
        "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM",
        "CUPY_TF32",
        "NUMBA_CUDA_DEFAULT_PTX_CC",
        "NUMBA_CUDA_PER_THREAD_DEFAULT_STREAM",
        "NUMBA_ENABLE_CUDASIM",
        "NVCC_APPEND_FLAGS",
        "NVCC_PREPEND_FLAGS",
        "NVIDIA_TF32_OVERRIDE",
    }
)


def reported(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in sorted(REPORTED & environment.keys())}
