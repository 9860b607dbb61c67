"""Which architecture the CPU device stands in for. A program's own is found as it runs."""

import os
import re

from kbisect.code.ptx.fatbin import NEWEST_ARCHITECTURE
from kbisect.support.errors import CannotJudge

_USUAL, _OLDEST = 80, 50


def chosen_architecture() -> int | None:
    if not (text := os.environ.get("KBISECT_GPU_ARCH")):
        return None
    found = re.fullmatch(r"(?:sm_|compute_)?(\d)\.?(\d)a?", text.strip())
    if not found or not _OLDEST <= (number := int(found[1] + found[2])) <= NEWEST_ARCHITECTURE:
        raise CannotJudge(
            f"KBISECT_GPU_ARCH is {text[:40]!r}, and the CPU device can be "
            f"sm_{_OLDEST} to sm_{NEWEST_ARCHITECTURE}."
        )
    return number


def default_architecture() -> int:
    """For code that is compiled for whatever card there is."""
    return chosen_architecture() or _USUAL
