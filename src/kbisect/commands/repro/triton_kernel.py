"""A Triton kernel as the test launched it, which its agent has cut out of the project."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kbisect.commands.repro.kernel import NoProgram, SlicedKernel
from kbisect.commands.repro.scene import Scene
from kbisect.commands.repro.slicing import Line
from kbisect.harness.account import TritonLaunch
from kbisect.model.snapshot import Snapshot

_SPECIALISED = 16  # Triton compiles other code for an integer that is a multiple of this


class Element(NamedTuple):
    c_type: str  # as which a scene holds it
    torch_name: str
    is_raw: bool = False  # NumPy has no such numbers, so the scene holds their bits


_ELEMENTS = {
    **{f"i{bits}": Element(f"int{bits}_t", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": Element(f"uint{bits}_t", f"uint{bits}") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("i1", "u1"), Element("uint8_t", "bool", is_raw=True)),
    "fp16": Element("np.float16", "float16"),
    "fp32": Element("float", "float32"),
    "fp64": Element("double", "float64"),
    "bf16": Element("uint16_t", "bfloat16", is_raw=True),
    "fp8e4nv": Element("uint8_t", "float8_e4m3fn", is_raw=True),
    "fp8e5": Element("uint8_t", "float8_e5m2", is_raw=True),
}


@dataclass(frozen=True, kw_only=True)
class TritonKernel(SlicedKernel):
    """Its `instance` is its name in its own text, and its PTX has the project's lines."""

    arguments: tuple[str, ...]  # with {0} for the first parameter
    elements: tuple[Element, ...]  # of each parameter but those that Triton adds
    has_own_lines: bool = False

    def element_of(self, scene: Scene, buffer: int) -> Element | None:
        """By the first tensor that lies in it, as its values are."""
        pairs = zip(scene.arguments, self.elements, strict=False)
        argument, element = next(((a, e) for a, e in pairs if buffer in a.buffers), (None, None))
        return element if argument and "*" in argument.c_type else None

    def allows(self, old: Scene, new: Scene) -> bool:
        """The script must compile to the PTX that is tried, and hold numbers that mean something."""
        for before, after in zip(old.arguments, new.arguments, strict=True):
            sizes = (int.from_bytes(each.data, "little") for each in (before, after))
            if len({size % _SPECIALISED == 0 for size in sizes}) > 1:
                return False
        return not any(
            element.is_raw
            and after.values.any()
            and not np.array_equal(after.values, old.buffers[index].values)
            for index, after in enumerate(new.buffers)
            if (element := self.element_of(new, index))
        )


def triton_kernel(launch: TritonLaunch, snapshot: Snapshot) -> TritonKernel:
    if launch.problem:
        raise NoProgram(f"{launch.name} could not be cut out of the project: {launch.problem}")
    elements, parameters = [], []
    for kind, name in launch.parameters:
        if not (element := _ELEMENTS.get(kind.removeprefix("*").removeprefix("k"))):
            raise NoProgram(f"{launch.name} takes {name} as a {kind}, which kbisect cannot write out")
        elements.append(element)
        parameters.append((element.c_type + "*" * kind.startswith("*"), name))
    scratch = snapshot.parameters[len(parameters) :]
    if any(map(any, scratch)):
        raise NoProgram(f"{launch.name} needs scratch memory from the project's allocator")
    return TritonKernel(
        tuple(map(Line, launch.source.split("\n"))),
        launch.callee,
        (*parameters, *[("void*", "scratch")] * len(scratch)),
        flags=(),
        architecture="",
        ptx=launch.ptx,
        symbol=launch.name,
        shared=launch.shared,
        arguments=launch.arguments,
        elements=tuple(elements),
    )
