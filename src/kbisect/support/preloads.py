"""Small libraries of C that are preloaded into a build or a test."""

import os
from pathlib import Path

from kbisect.support import cache, tools


def linked_into(folder: Path, source: Path) -> Path:
    """The loader splits LD_PRELOAD at spaces, which the cache's path may hold."""
    flags = ("-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-Wall", "-Wextra")
    library = cache.cached(
        f"runtime/{source.stem}-{cache.digest(source.read_bytes())}.so",
        lambda out: tools.output_of(["gcc", *flags, source, "-o", out, "-ldl"]),
    )
    if not (link := folder / f"{source.stem}.so").is_symlink():
        link.symlink_to(library)
    return link


def for_a_build(library: str) -> dict[str, str]:
    """The variables that preload it behind the user's own."""
    # A program that is built with AddressSanitizer refuses to start behind a preloaded library.
    lists = {"LD_PRELOAD": library, "ASAN_OPTIONS": "verify_asan_link_order=0"}
    return {name: f"{os.environ.get(name, '')}:{lists[name]}".lstrip(":") for name in lists}
