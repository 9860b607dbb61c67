"""The variables that kbisect's children inherit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def with_variables(variables: Mapping[str, str | None]) -> Iterator[None]:
    """One that is None is unset."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    for name, value in variables.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
