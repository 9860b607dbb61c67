"""Has the test load kbisect's builds of the user's compiled extensions, and not the user's own."""

from _kbisect.extensions import compiling, installed, loading
from _kbisect.imports import after_import


def attach() -> None:
    installed.attach()
    loading.attach()
    after_import("torch.utils.cpp_extension", compiling.attach)
