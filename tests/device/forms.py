from contextlib import contextmanager
from unittest import mock

from kbisect.devices.cpu import server
from kbisect.devices.cpu.translate import function, kernel


@contextmanager
def tables_for_all():
    """Every kernel is translated afresh, as a long one is."""
    with mock.patch.object(function, "_LONG", 0), mock.patch.object(server, "_translate", kernel.translate):
        yield
