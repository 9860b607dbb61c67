"""The one place where a user's bytes become text."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings


def decoded(chunks: Iterable[bytes], errors: str = "replace") -> Iterator[str]:
    """UTF-8, or the UTF-16 that a byte order mark announces. `errors` is as for `bytes.decode`."""
    # Libraries that guess take coloured logs for binary data, or a log with one bad byte for UTF-16.
    text: Iterator[str] = webencodings.iter_decode(chunks, "utf-8", errors=errors)[0]
    return text


def read_text(path: Path, errors: str = "replace") -> str:
    return "".join(decoded([path.read_bytes()], errors))
