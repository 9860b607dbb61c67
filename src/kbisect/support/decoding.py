"""The one place where a user's bytes become text."""

from collections.abc import Iterable, Iterator

import webencodings


def decoded(chunks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, or the UTF-16 that a byte order mark announces. A byte that does not fit becomes U+FFFD."""
    # Libraries that guess take coloured logs for binary data, or a log with one bad byte for UTF-16.
    text: Iterator[str] = webencodings.iter_decode(chunks, "utf-8", errors="replace")[0]
    return text
