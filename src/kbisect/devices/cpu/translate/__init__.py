"""From a PTX kernel to C. Each module here translates one family of instructions."""

from kbisect.devices.cpu.translate import control, conversions, floats, integers, memory, warp

FAMILIES = (control, conversions, floats, integers, memory, warp)
