"""A launch that leaves part of its output unwritten. Only a later read shows that, so a NaN marks it."""

from dataclasses import replace

import numpy as np

from kbisect.commands.repro.kernel import NoProgram, SlicedKernel
from kbisect.commands.repro.scene import scene_of
from kbisect.commands.repro.shrinking import Showing
from kbisect.model import Hazard, Kind, Trace
from kbisect.model.snapshot import Snapshot


def left_by(name: str, trace: Trace) -> tuple[Hazard, int]:
    """The read of such a part, as a hazard of that kernel, and the number of the launch that left it."""
    for read in (each for each in trace.hazards if each.kind == Kind.LEFT_UNWRITTEN):
        assert read.address and read.facts.region and read.facts.region.size
        start = read.address - read.facts.region.offset
        allocation = range(start, start + read.facts.region.size)
        for launch in reversed(trace.launches):
            is_writer = launch.name == name and any(first in allocation for first, _ in launch.writes)
            if is_writer and launch.kernel and launch.number < read.accesses[0].launch.number:
                return replace(read, kernel=launch.kernel), launch.number
    raise NoProgram(f"{name} leaves nothing unwritten. Have the sources changed since the run?")


def marked(hazard: Hazard, snapshot: Snapshot, kernel: SlicedKernel) -> Showing:
    """It is not shrunk, since any smaller launch leaves the place unwritten too."""
    assert hazard.address
    scene = scene_of([snapshot], kernel.parameters, keeps_unset=False, overrun=hazard.address)
    for index, buffer in enumerate(scene.buffers):
        if 0 <= (offset := hazard.address - buffer.address) < buffer.values.nbytes:
            values = buffer.values.copy()
            values[offset // values.itemsize :][:1].view(np.uint8)[:] = 0xFF  # a NaN, in a float of any width
            scene = scene.with_buffer(index, values)
            return Showing(scene, hazard, snapshot, {}, frozenset({index}), frozenset({hazard.cause}))
    raise NoProgram("the test does not make the same launches in each run")
