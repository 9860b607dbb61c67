"""Gives unseeded generators the same numbers in every experiment."""

import os
import random
import sys
from typing import Any

from _kbisect.imports import after_import


def pin(seed: int) -> None:
    def pin_numpy(bit_generator: Any) -> None:
        bit_generator.randbits = random.Random(seed).getrandbits

    random.seed(seed)
    os.environ.setdefault("CUPY_SEED", str(seed))
    after_import("numpy.random.bit_generator", pin_numpy)
    # A fork may have these already.
    if numpy_random := sys.modules.get("numpy.random"):
        pin_numpy(numpy_random.bit_generator)
        numpy_random.set_state(numpy_random.RandomState().get_state())
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
