"""Autotuning without a clock: each configuration runs once, under the checks, and the schedule picks one."""

import os
import random
from typing import Any

from _kbisect import run

_MAX_CONFIGURATIONS = 6
_FAILED = float("inf")

_told: dict[tuple[str, str], dict[str, object]] = {}


def attach(autotuner: Any) -> None:
    prune, bench, launch = autotuner.prune_configs, autotuner._bench, autotuner.run

    def prune_to_few(tuner: Any, options: Any) -> list[Any]:
        tuner.kbisect_all = _in_order_of_choice(prune(tuner, options))
        return list(tuner.kbisect_all)

    def run_once(tuner: Any, *arguments: Any, config: Any, **options: Any) -> list[float]:
        """Its time is its place in the order of choice."""
        is_full = tuner.base_fn.__name__ in os.environ["KBISECT_TUNED_FULLY"].split()
        if len(tuner.kbisect_ran) == _MAX_CONFIGURATIONS and not is_full:
            return [_FAILED] * 3
        tuner.do_bench = lambda call, quantiles: call() or [float(len(tuner.kbisect_ran))] * 3
        times: list[float] = bench(tuner, *arguments, config=config, **options)
        tuner.kbisect_ran += [config] * (times[0] != _FAILED)
        return times

    def launch_and_tell(tuner: Any, *arguments: Any, **options: Any) -> Any:
        tuner.cache_results, tuner.kbisect_ran = False, []
        try:
            return launch(tuner, *arguments, **options)
        finally:
            if tuner.kbisect_ran:
                tell(tuner.base_fn.__name__, tuner.kbisect_ran, len(tuner.kbisect_all))

    autotuner.prune_configs, autotuner._bench, autotuner.run = prune_to_few, run_once, launch_and_tell


def _in_order_of_choice(configurations: list[Any]) -> list[Any]:
    """Any may win on some GPU, so each schedule starts elsewhere. The first few are spread over the list."""
    ordered, schedule = list(configurations), os.environ["KBISECT_SCHEDULE"]
    if schedule == "descending":
        ordered.reverse()
    elif schedule == "random":
        random.Random(os.environ["KBISECT_SEED"]).shuffle(ordered)
    step = -(-len(ordered) // _MAX_CONFIGURATIONS)
    return [each for start in range(step) for each in ordered[start::step]]


def tell(kernel: str, ran: list[Any], count: int) -> None:
    taken, *others = map(_described, ran)
    _told[kernel, taken] = {"kernel": kernel, "taken": taken, "checked": [taken, *others], "offered": count}
    run.write(f"tunings-{os.getpid()}", list(_told.values()))


def _described(configuration: Any) -> str:
    settings = {
        **configuration.kwargs,
        "num_warps": configuration.num_warps,
        "num_stages": configuration.num_stages,
    }
    return ", ".join(f"{name}={value}" for name, value in settings.items())
