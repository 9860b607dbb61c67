"""Makes a launch smaller and its data plainer, for as long as it shows the same bug."""

import marshal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbisect.code.ptx.module import Module
from kbisect.commands.repro import replay
from kbisect.commands.repro.kernel import NoProgram, SlicedKernel
from kbisect.commands.repro.scene import Buffer, Pointer, Scene, image_of, scene_of
from kbisect.engine.interfaces import Context
from kbisect.harness.process import run_to_the_end
from kbisect.model import Cause, Conditions, Hazard, Kind, Test, Trace
from kbisect.model.snapshot import FIRST_LAUNCH, WRITTEN, Snapshot
from kbisect.support.errors import CannotRun

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 1e-6  # a GPU's last bits differ from the CPU device's

SCHEDULES = ("ascending", "descending", "random", "lockstep")
_SECONDS_FOR_ONE = 10

Allows = Callable[[Scene, Scene], bool]  # a step from the one to the other


@dataclass(frozen=True)
class Showing:
    """A scene in which the bug shows."""

    scene: Scene
    hazard: Hazard
    snapshot: Snapshot
    expected: Mapping[int, NDArray[Any]]  # the patched kernel's outputs, by buffer
    wrong: frozenset[int]  # the buffers that differ from those, or are not finite
    causes: frozenset[Cause]
    replayed: Scene | None = None  # what `scene` was cut from, whose addresses are the snapshot's

    @property
    def finite(self) -> list[int]:
        """The buffers in which a NaN or an infinity is the wrong result."""
        is_so = self.hazard.cause == Cause.NAN or self.hazard.kind == Kind.LEFT_UNWRITTEN
        return sorted(self.wrong) if is_so else []


class Shrinker:
    def __init__(
        self, context: Context, kernel: SlicedKernel, patched: SlicedKernel | None, hazard: Hazard
    ) -> None:
        self._context = replace(context, timeout=_SECONDS_FOR_ONE)
        self._kernel, self._patched = kernel, patched
        self._target, self._schedule = hazard, SCHEDULES[0]
        self._places = None if kernel.has_own_lines else _places(hazard)
        self.ran_out_of_time = False

    def shrink(self, scene: Scene, seconds: float, allows: Allows) -> Showing:
        deadline = time.monotonic() + seconds
        return self._without_unsteady_outputs(self._smallest(self._first_showing(scene), deadline, allows))

    def _smallest(self, best: Showing, deadline: float, allows: Allows) -> Showing:
        is_smaller = self._target.cause != Cause.LAUNCH
        while is_smaller:
            is_smaller, tried = False, set()
            while fresh := next((each for each in _simpler(best.scene) if each[0] not in tried), None):
                if time.monotonic() > deadline:
                    self.ran_out_of_time = True
                    return best
                tried.add(fresh[0])
                showing = self._show(fresh[1]) if allows(best.scene, fresh[1]) else None
                if showing and showing.causes <= best.causes and (showing.wrong or not best.wrong):
                    best, is_smaller = showing, True
        return best

    def _first_showing(self, scene: Scene) -> Showing:
        """Under the first schedule in which the result is wrong, if there is one."""
        found = []
        for schedule in SCHEDULES if self._patched else SCHEDULES[:1]:
            self._schedule = schedule
            if showing := self._show(scene):
                if showing.wrong:
                    return showing
                found.append((self._schedule, showing))
        if not found:
            raise NoProgram("the launch does not show the bug by itself")
        self._schedule, first = found[0]
        return first

    def _without_unsteady_outputs(self, best: Showing) -> Showing:
        """A sound kernel may still fill a list in any order."""
        assert best.replayed
        trace = self._replay(self._patched, best.replayed, "descending") if self._patched else Trace()
        if not trace.snapshot:
            return best
        other = _outputs(
            scene_for(best.hazard, [best.snapshot, trace.snapshot], self._kernel), trace.snapshot
        )
        steady = {
            index: values
            for index, values in best.expected.items()
            if index in other and _agree(other[index], values)
        }
        return replace(best, expected=steady, wrong=best.wrong & set(steady))

    def _show(self, scene: Scene) -> Showing | None:
        trace = self._replay(self._kernel, scene, self._schedule)
        if not trace.snapshot or not (hazard := next(filter(self._is_target, trace.hazards), None)):
            return None
        snapshots = [trace.snapshot]
        if self._patched:
            mended = self._replay(self._patched, scene, SCHEDULES[0])
            if not mended.snapshot or mended.faults:
                return None
            snapshots.append(mended.snapshot)
        self._places = _places(hazard)
        trimmed = scene_for(hazard, snapshots, self._kernel)
        got = _outputs(trimmed, trace.snapshot)
        expected = _outputs(trimmed, snapshots[-1]) if self._patched else {}
        wrong = {index for index in expected if not _agree(got[index], expected[index])}
        if hazard.cause == Cause.NAN:
            wrong = {index for index, values in got.items() if not np.isfinite(values).all()}
        causes = frozenset(each.cause for each in trace.faults)
        return Showing(trimmed, hazard, trace.snapshot, expected, frozenset(wrong), causes, scene)

    def _is_target(self, hazard: Hazard) -> bool:
        target = self._target
        if (hazard.cause, hazard.kind, hazard.space) != (target.cause, target.kind, target.space):
            return False
        if not self._kernel.has_own_lines and hazard.reach != target.reach:
            return False  # sizes decide which threads work, and a GPU seldom shows a race within a warp
        if self._places is not None:
            return _places(hazard) == self._places
        wanted = target.frame
        # Text that CuPy compiled has other lines than the Python file.
        if hazard.cause == Cause.LAUNCH or not wanted or str(wanted.file).endswith(".py"):
            return True
        origins = {
            self._kernel.origin(frame.line or 0) for access in hazard.accesses for frame in access.frames
        }
        is_elsewhere = all(each is None or each[0].endswith("/compiled.cu") for each in origins)
        return is_elsewhere or (str(Path(wanted.file or "").resolve()), wanted.line) in origins

    def _replay(self, kernel: SlicedKernel, scene: Scene, schedule: str) -> Trace:
        """Empty if the launch cannot be run."""
        launch = {
            "ptx": kernel.ptx.encode(errors="surrogateescape"),
            "symbol": kernel.symbol.encode(),
            "shape": [*scene.grid, *scene.block, scene.shared if kernel.shared is None else kernel.shared],
            "cooperative": scene.cooperative,
            "cluster": scene.cluster or (),
            "is_accepted": self._target.cause != Cause.LAUNCH,
            "arguments": [(each.data, _listed(each.pointers)) for each in scene.arguments],
            "buffers": [_for_replay(each, scene.keeps_unset) for each in scene.buffers],
        }
        (plan := self._context.scratch / "replay").write_bytes(marshal.dumps(launch))
        test = Test(Path(sys.executable), ("-I", "-S", replay.__file__, str(plan)))
        conditions = Conditions(
            schedule,
            snapshot=(self._target.kernel_name or "", FIRST_LAUNCH),
            architecture=Module(kernel.ptx).architecture,
        )
        try:
            return run_to_the_end(test, conditions, self._context).trace
        except CannotRun:
            return Trace()


def _for_replay(buffer: Buffer, keeps_unset: bool) -> tuple[object, ...]:
    size = buffer.values.itemsize
    spans = [(start * size, end * size) for start, end in buffer.set_spans(keeps_unset)]
    return buffer.values.tobytes(), _listed(buffer.pointers), spans, buffer.symbol and buffer.symbol.encode()


def _listed(pointers: Mapping[int, Pointer]) -> list[tuple[int, ...]]:
    return [(at, *pointer) for at, pointer in pointers.items()]


def scene_for(hazard: Hazard, snapshots: list[Snapshot], kernel: SlicedKernel) -> Scene:
    overrun = hazard.address if hazard.cause == Cause.MEMORY and hazard.space == "global" else None
    return scene_of(snapshots, kernel.parameters, hazard.cause == Cause.UNINITIALIZED, overrun)


def _places(hazard: Hazard) -> frozenset[object]:
    return frozenset(tuple(frame.line for frame in access.frames) for access in hazard.accesses)


def _outputs(scene: Scene, snapshot: Snapshot) -> dict[int, NDArray[Any]]:
    found = {}
    for index, buffer in enumerate(scene.buffers):
        if buffer.is_output and not buffer.pointers:
            image = partial(image_of, snapshot, start=buffer.address, size=buffer.values.nbytes)
            data = np.where(image("uses") & WRITTEN, image("after"), buffer.values.view(np.uint8))
            found[index] = data.view(buffer.values.dtype)
    return found


def _agree(got: NDArray[Any], right: NDArray[Any]) -> bool:
    if got.shape != right.shape or got.dtype != right.dtype or got.dtype.kind != "f":
        return got.tobytes() == right.tobytes()
    return bool(np.allclose(got, right, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True))


def _simpler(scene: Scene) -> Iterator[tuple[object, Scene]]:
    """Each with a name that stays the same from scene to scene. The boldest come first."""
    if max(scene.grid) > 1:
        yield "one block", replace(scene, grid=(1, 1, 1))
    for axis, side in enumerate(scene.grid):
        for smaller in _smaller(side):
            x, y, z = (smaller if each == axis else scene.grid[each] for each in range(3))
            yield ("grid", axis, smaller), replace(scene, grid=(x, y, z))
    for index, buffer in enumerate(scene.buffers):
        if buffer.values.any() and not buffer.is_ramp and not buffer.pointers and len(buffer.values) > 1:
            yield ("ramp", index), scene.with_buffer(index, buffer.ramp)
            yield ("zeros", index), scene.with_buffer(index, np.zeros_like(buffer.values))
    for index, argument in enumerate(scene.arguments):
        if len(argument.data) % 4 or (argument.dtype is not None and argument.dtype.kind == "f"):
            continue
        for at, word in enumerate(np.frombuffer(argument.data, np.int32).tolist()):
            # A float's bits, read as an integer, are larger than any size that is worth the try.
            for smaller in _smaller(word) if at // 2 * 8 not in argument.pointers and word < 1 << 28 else ():
                data = argument.data[: 4 * at] + smaller.to_bytes(4, "little") + argument.data[4 * at + 4 :]
                arguments = list(scene.arguments)
                arguments[index] = replace(argument, data=data)
                yield ("size", index, at, smaller), replace(scene, arguments=tuple(arguments))


def _smaller(size: int) -> list[int]:
    return [each for each in dict.fromkeys((2, size // 16, size // 2)) if 1 < each < size]
