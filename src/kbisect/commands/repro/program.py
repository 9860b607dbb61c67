"""Writes a showing as repro.cu, its Makefile, repro.py and their data."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbisect.code.symbols import demangle
from kbisect.commands.repro.kernel import SlicedKernel
from kbisect.commands.repro.scene import C_TYPES, RAMP, Argument, Buffer, Pointer, Scene
from kbisect.commands.repro.shrinking import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE, Showing
from kbisect.commands.repro.templating import render
from kbisect.model import Cause
from kbisect.report.privacy.scrubber import Scrubber
from kbisect.support.text import printable

_MAX_INLINE = 8  # values that are written out rather than loaded
_C_NAMES = {np.dtype(code): name for name, code in C_TYPES.items()}


def program_files(showing: Showing, kernel: SlicedKernel, title: str, scrubber: Scrubber) -> dict[str, bytes]:
    scene = showing.scene
    arrays = {f"data/{each.name}.npy": each.values for each in scene.buffers}
    arrays |= {
        f"data/{scene.buffers[index].name}.expected.npy": values for index, values in showing.expected.items()
    }
    finite = (
        [scene.buffers[index] for index in sorted(showing.wrong)] if showing.hazard.cause == Cause.NAN else []
    )
    facts = {
        "title": " ".join(printable(title).split()),
        "kernel": kernel,
        "scene": scene,
        "compared": [scene.buffers[index] for index in showing.expected],
        "finite": finite,
        "ramp": RAMP,
        "tolerances": (RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE),
    }
    main = list(_main(showing, kernel, finite))
    texts = {
        "repro.cu": render(
            "repro.cu", main=main, uses=set(re.findall(r"repro::(\w+)", "".join(main))), **facts
        ),
        "Makefile": render("Makefile", **facts),
        "repro.py": render(
            "repro.py",
            setup=list(_python_setup(scene)),
            arguments=[_python_argument(each, scene) for each in scene.arguments],
            **facts,
        ),
    }
    # Expanded macros can bring in a path, or a secret from the build's command.
    return {name: scrubber.source(text).encode(errors="surrogateescape") for name, text in texts.items()} | {
        name: _npy(values) for name, values in arrays.items()
    }


def holds_captured_data(scene: Scene) -> bool:
    return any(each.values.any() and not each.is_ramp for each in scene.buffers)


def _npy(values: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def _main(showing: Showing, kernel: SlicedKernel, finite: list[Buffer]) -> Iterator[str]:
    scene = showing.scene
    for buffer in scene.buffers:
        values = _vector(buffer.values, f"data/{buffer.name}.npy", buffer.is_ramp)
        spans = buffer.set_spans(scene.keeps_unset)
        kind, size = _C_NAMES[buffer.values.dtype], len(buffer.values)
        if buffer.symbol:
            yield (
                f"{kind}* {buffer.name} = repro::put({values}, "
                f"repro::address_of<{kind}>({_c_name(buffer.symbol)}));"
            )
        elif spans == [(0, size)]:
            yield f"{kind}* {buffer.name} = repro::put({values});"
        else:
            yield f"{kind}* {buffer.name};"
            yield (
                f"cudaMalloc(&{buffer.name}, {size} * sizeof({kind}));  // "
                f"{'only partly' if spans else 'never'} set"
            )
            yield from (
                (
                    f"cudaMemcpy({buffer.name} + {start}, {values}.data() + {start}, {end - start} * "
                    f"sizeof({kind}), cudaMemcpyDefault);"
                )
                for start, end in spans
            )
    for buffer in scene.buffers:
        for at, pointer in buffer.pointers.items():
            yield f"repro::put<void*>({{{_address(pointer, scene)}}}, (void**)((char*){buffer.name} + {at}));"
    arguments = [_c_argument(each, scene) for each in scene.arguments]
    shape = ", ".join(
        [f"dim3{scene.grid}", f"dim3{scene.block}", *([str(scene.shared)] * bool(scene.shared))]
    )
    if scene.cooperative:
        yield from (
            f"{each.c_type} argument{index} = {text};"
            for index, (each, text) in enumerate(zip(scene.arguments, arguments, strict=True))
        )
        addresses = ", ".join(f"(void*)&argument{index}" for index in range(len(arguments)))
        yield f"void* arguments[] = {{{addresses}}};"
        yield (
            f"cudaLaunchCooperativeKernel((void*){kernel.instance}, dim3{scene.grid}, dim3{scene.block}, "
            f"arguments, {scene.shared});"
        )
    else:
        if scene.shared > 48 << 10 and showing.hazard.cause != Cause.LAUNCH:
            yield (
                f"cudaFuncSetAttribute({kernel.instance}, cudaFuncAttributeMaxDynamicSharedMemorySize, "
                f"{scene.shared});"
            )
        yield f"{kernel.instance}<<<{shape}>>>({', '.join(arguments)});"
    yield "cudaDeviceSynchronize();"
    yield (
        'if (cudaError_t error = cudaGetLastError()) return printf("FAIL: CUDA error: %s\\n", '
        "cudaGetErrorString(error)), 1;"
    )
    for index, right in showing.expected.items():
        name = scene.buffers[index].name
        values = _vector(right, f"data/{name}.expected.npy")
        yield f'if (repro::differs("{name}", {name}, {values})) return 1;'
    yield from (
        f'if (repro::is_not_finite("{each.name}", {each.name}, {len(each.values)})) return 1;'
        for each in finite
    )
    yield (
        'puts("ok");'
        if showing.wrong or showing.hazard.cause == Cause.LAUNCH
        else 'puts("No wrong result is known for this hazard. `kbisect exec ./repro` shows it.");'
    )


def _vector(values: NDArray[Any], file: str, is_ramp: bool = False) -> str:
    kind = _C_NAMES[values.dtype]
    if not values.any():
        return f"std::vector<{kind}>({len(values)})"
    if is_ramp:
        return f"repro::ramp<{kind}>({len(values)})"
    if len(values) <= _MAX_INLINE and np.isfinite(values).all():
        return f"std::vector<{kind}>{{{', '.join(map(_literal, values))}}}"
    return f'repro::load<{kind}>("{file}", {len(values)})'


def _literal(value: np.generic) -> str:
    return str(value) + {"float32": "f", "uint64": "ul"}.get(value.dtype.name, "")


def _c_name(symbol: str) -> str:
    return re.sub(r"(\(anonymous namespace\)|_INTERNAL_\w+)::", "", demangle(symbol))


def _address(pointer: Pointer, scene: Scene) -> str:
    name = scene.buffers[pointer.buffer].name
    return f"(char*){name} + {pointer.offset}" if pointer.offset else name


def _c_argument(argument: Argument, scene: Scene) -> str:
    if "*" in argument.c_type and not argument.c_type.endswith(">"):
        if not (pointer := argument.pointers.get(0)):
            return f"({argument.c_type}){int.from_bytes(argument.data, 'little')}ul"
        is_exact = (
            argument.c_type.replace("const", "").strip(" *")
            == _C_NAMES[scene.buffers[pointer.buffer].values.dtype]
            and argument.c_type.count("*") == 1
        )
        return (
            _address(pointer, scene)
            if is_exact and not pointer.offset
            else f"({argument.c_type})({_address(pointer, scene)})"
        )
    if (number := _number(argument)) is not None:
        return f"/*{argument.name}=*/{_literal(number)}"
    addresses = {at: f"(size_t)({_address(pointer, scene)})" for at, pointer in argument.pointers.items()}
    return f"repro::bits<{argument.c_type}>({{{', '.join(_words(argument, addresses, 'unsigned'))}}})"


def _number(argument: Argument) -> np.generic | None:
    if argument.dtype is None or argument.dtype.itemsize != len(argument.data) or argument.pointers:
        return None
    number: np.generic = np.frombuffer(argument.data, argument.dtype)[0]
    return number if np.isfinite(number) else None


def _words(argument: Argument, addresses: Mapping[int, str], cast: str) -> Iterator[str]:
    """A structure as 32-bit words."""
    for index, word in enumerate(
        np.frombuffer(argument.data + bytes(-len(argument.data) % 4), np.uint32).tolist()
    ):
        if address := addresses.get(index // 2 * 8):
            yield f"{cast}({address} {'>> 32' if index % 2 else '& 0xFFFFFFFF'})"
        else:
            yield str(word) if word < 1 << 24 else hex(word)


def _python_name(buffer: Buffer) -> str:
    return f"{buffer.name}_"  # never a keyword, nor one of the script's own


def _python_address(pointer: Pointer, scene: Scene) -> str:
    return f"{_python_name(scene.buffers[pointer.buffer])}.data.ptr" + f" + {pointer.offset}" * bool(
        pointer.offset
    )


def _python_setup(scene: Scene) -> Iterator[str]:
    for buffer in scene.buffers:
        name, values, spans = (
            _python_name(buffer),
            f'load("{buffer.name}")',
            buffer.set_spans(scene.keeps_unset),
        )
        if buffer.symbol:
            yield (
                f'{name} = cp.ndarray({len(buffer.values)}, "{buffer.values.dtype}", '
                f'module.get_global("{buffer.symbol}"))'
            )
            yield f"{name}.set({values})"
        elif spans == [(0, len(buffer.values))]:
            yield f"{name} = cp.asarray({values})"
        else:
            yield f'{name} = cp.empty({len(buffer.values)}, "{buffer.values.dtype}")'
            yield from (f"{name}[{start}:{end}].set({values}[{start}:{end}])" for start, end in spans)
    for buffer in scene.buffers:
        for at, pointer in buffer.pointers.items():
            address = f"np.uint64([{_python_address(pointer, scene)}]).view(np.uint8)"
            yield f"{_python_name(buffer)}.view(np.uint8)[{at}:{at + 8}].set({address})"


def _python_argument(argument: Argument, scene: Scene) -> str:
    if len(argument.data) == 8 and (pointer := argument.pointers.get(0)):
        return (
            f"np.uint64({_python_address(pointer, scene)})"
            if pointer.offset
            else _python_name(scene.buffers[pointer.buffer])
        )
    if (number := _number(argument)) is not None:
        return f"np.{number.dtype}({number})"
    addresses = {at: f"({_python_address(pointer, scene)})" for at, pointer in argument.pointers.items()}
    return f"bits({', '.join(_words(argument, addresses, ''))})"
