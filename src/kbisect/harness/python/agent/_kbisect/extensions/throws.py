"""Where in an extension the exception that fails the test was thrown. throws.cc has noted that."""

import ctypes

from _kbisect import run
from _kbisect.extensions import desk

_MOST_FRAMES = 128


def note(message: str) -> None:
    """An exception that was caught earlier has another message."""
    for path in desk.provided:
        try:
            library = ctypes.CDLL(path)
            library.kbisect_thrown_message.restype = ctypes.c_char_p
        except (OSError, AttributeError):  # it is a program, or nvcc has linked it
            continue
        thrown = library.kbisect_thrown_message().decode(errors="ignore").partition("\n")[0]
        if thrown and thrown in message:
            offsets = (ctypes.c_size_t * _MOST_FRAMES)()
            count = library.kbisect_thrown_from(offsets)
            run.write("thrown", [(path, offset) for offset in offsets[:count]])
            return
