"""From a PTX kernel to C. Each module here translates one family of instructions."""

from kbisect.devices.cpu.translate import (
    asynchronous,
    control,
    conversions,
    floats,
    integers,
    memory,
    textures,
    warp,
    warpgroups,
)

FAMILIES = (asynchronous, control, conversions, floats, integers, memory, textures, warp, warpgroups)
