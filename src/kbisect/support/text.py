"""The one place where foreign text is made safe for a terminal."""

import re

# Control characters but for tab and line feed, those that reorder text, and bytes that were no UTF-8.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """So that a terminal shows it, and does nothing else."""
    return _UNSAFE.sub("?", text.replace("\r\n", "\n"))
