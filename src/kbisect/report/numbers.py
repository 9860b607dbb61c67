"""Values as the user wrote them, or would."""

import ctypes
import math

from kbisect.model import Tally, Value


def shown_value(value: Value) -> str:
    """A float has the fewest digits that tell it from its neighbours: 0.0001, not 9.99999975e-05."""
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    single = ctypes.c_float(value).value
    if value in (single, float(f"{single:.9g}")):  # gdb prints nine digits of one
        spellings = (float(f"{single:.{digits}g}") for digits in range(1, 10))
        value = next(each for each in spellings if ctypes.c_float(each).value == single)
    return repr(value).removesuffix(".0")


def shown_tally(tally: Tally) -> str:
    return f"{tally.failed} of {tally.runs}"
