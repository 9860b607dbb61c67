"""The CPU device."""

from contextlib import AbstractContextManager

from kbisect.code.toolkit import Toolkit
from kbisect.device import Conditions
from kbisect.devices.cpu.server import PtxSource
from kbisect.devices.cpu.session import CpuSession, attending


class CpuDevice:
    name = "cpu"

    def __init__(self, toolkit: Toolkit, source: PtxSource | None = None) -> None:
        self.toolkit, self.source = toolkit, source

    def attend(self, conditions: Conditions) -> AbstractContextManager[CpuSession]:
        return attending(conditions, self.toolkit, self.source)
