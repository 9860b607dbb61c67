"""Runs a program's PTX on the CPU, and checks every access."""

from contextlib import AbstractContextManager

from kbisect.code.device_code import DeviceCode
from kbisect.code.toolkit import Toolkit
from kbisect.devices.cpu.session import CpuSession, attending
from kbisect.engine.interfaces import Capability, Inspector
from kbisect.model import Conditions


class CpuDevice:
    name = "cpu"
    card = None
    capabilities = ~Capability(0)

    def attend(
        self, conditions: Conditions, toolkit: Toolkit, code: DeviceCode | None = None
    ) -> AbstractContextManager[CpuSession]:
        return attending(conditions, toolkit, code)

    def inspectors(self, toolkit: Toolkit) -> list[Inspector]:
        return []
