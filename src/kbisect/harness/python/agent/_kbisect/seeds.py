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
    if torch := sys.modules.get("torch"):  # in a fork
        torch.manual_seed(seed)
