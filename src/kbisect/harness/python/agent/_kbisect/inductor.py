"""torch.compile: its kernels are Triton's, and those that it copies from the user's files stay the user's."""

import itertools
import os
from typing import Any

from _kbisect import run, triton_tuning
from _kbisect.imports import after_import

_GENERATED = "generated code"  # as in code/origins.py
_PLACE = ("file_name", "def_file_line_number", "def_file_col_number")
_WITHOUT_A_GPU = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # its workers would only start slowly
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",  # that one loads machine code
    "TORCHINDUCTOR_USE_STATIC_TRITON_LAUNCHER": "0",
    "TORCHINDUCTOR_SHAPE_PADDING": "0",  # that is decided by timing
}


def prepare() -> None:
    after_import("torch._dynamo.trace_rules", lambda rules: rules.add("_kbisect"))
    if run.WANTS_PTX:
        os.environ.update(_WITHOUT_A_GPU)
        after_import("torch._inductor.config", lambda config: setattr(config, "autotune_local_cache", False))
        after_import("torch._inductor.runtime.benchmarking", _stop_the_clock)
        after_import("torch._inductor.runtime.triton_heuristics", _tell_of_tuning)


def keep_places(jit_callable: Any) -> None:
    """Inductor compiles a copy of the user's text, from a file of its own."""
    initialise = jit_callable.__init__
    originals: dict[tuple[str, ...], dict[str, object]] = {}

    def initialise_in_place(function: Any, *arguments: Any, **options: Any) -> None:
        initialise(function, *arguments, **options)
        body = tuple(map(str.strip, function.src.strip().partition("(")[2].splitlines()))
        if function.file_name.startswith(run.GENERATED_CODE):
            vars(function).update(originals.get(body, {"file_name": _GENERATED}))
        else:
            originals[body] = {name: getattr(function, name) for name in _PLACE}

    jit_callable.__init__ = initialise_in_place


def _stop_the_clock(benchmarking: Any) -> None:
    """Each candidate runs once, under the checks, and the first wins."""
    turns = itertools.count(1)

    def run_once(fn: Any, fn_args: Any = None, fn_kwargs: Any = None, **_: Any) -> float:
        fn(*(fn_args or ()), **(fn_kwargs or {}))
        return float(next(turns))

    benchmarking.benchmarker.benchmark = benchmarking.benchmarker.benchmark_gpu = run_once


def _tell_of_tuning(heuristics: Any) -> None:
    tune = heuristics.CachingAutotuner.autotune_to_one_config

    def tune_and_tell(tuner: Any, *arguments: Any, **options: Any) -> None:
        if tuner.custom_kernel:
            configurations = [each.config for each in tuner.launchers]
            triton_tuning.tell(tuner.fn.__name__, configurations, len(configurations))
        tune(tuner, *arguments, **options)

    heuristics.CachingAutotuner.autotune_to_one_config = tune_and_tell
