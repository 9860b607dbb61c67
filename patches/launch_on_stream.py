"""Puts a launch on the stream that its data is on.

Matches: a launch on the default stream, in a function that is given a stream or that serves PyTorch, while
other work uses the same memory on another.
Does: names that stream in each of the function's launches that names none.
Why: a launch without a fourth number between `<<<` and `>>>` does not wait for a non-blocking stream.
"""

import re
from collections.abc import Iterator

from kbisect.rules import Edit, LaunchSite, Place, Problem, text_of

COST = 8
HANDLES = ("stream-order", "host-order")

_DEFAULT = ("0", "NULL", "nullptr")
_TORCH = re.compile(rb"<(torch|ATen)/|\b(torch|at)::Tensor")
_HEADER = "#include <c10/cuda/CUDAStream.h>"


def propose(problem: Problem) -> Iterator[list[Edit]]:
    launches = sorted((each.launch for each in problem.hazard.accesses), key=lambda each: each.number)
    for launch, chain in zip(launches, problem.launch_chains, strict=True):
        if (
            launch.stream
            or not launch.kernel
            or not chain
            or not chain[0].function
            or problem.is_test(chain[0])
        ):
            continue
        function = chain[0].at(chain[0].function)
        sites = [
            each
            for each in LaunchSite.all_in(function, launch)
            if all(one.compact in _DEFAULT for one in each.configuration[3:])
        ]
        is_pytorch = any(
            "/torch/" in (frame.file or "") or frame.function.startswith(("at::", "c10::", "pybind11::"))
            for frame in launch.stack()
        ) or any(_TORCH.search(each.source.data) for each in chain)
        for stream, extra in (
            _streams(chain[0], is_pytorch) if any(each.place == chain[0] for each in sites) else ()
        ):
            yield [edit for each in sites for edit in each.configured(3, stream)] + extra


def _streams(place: Place, is_pytorch: bool) -> Iterator[tuple[str, list[Edit]]]:
    """Only if its function knows just one."""
    code, data = text_of(place.function), place.source.data
    named = set(re.findall(r"\b(?:cudaStream_t|CUstream|CUDAStream)\b[\s&]*(\w+)\s*[,;)=]", code))
    named |= set(re.findall(r"\bauto\s+(\w+)\s*=[^;]*getCurrentCUDAStream", code))
    others = place.at(place.function or place.statement).find("expression_statement")
    named = named or {each.stream for each in others if each.stream and each.stream not in _DEFAULT}
    if len(named) == 1:
        yield named.pop(), []
    elif not named and is_pytorch:
        if re.search(rb"CUDAContext\.h|CUDAStream\.h|getCurrentCUDAStream", data):
            yield "at::cuda::getCurrentCUDAStream()", []
        elif first := re.search(rb"(?m)^#\s*include.*?(\r?\n)", data):
            yield (
                "at::cuda::getCurrentCUDAStream()",
                [Edit(place.source, first.end(), first.end(), _HEADER + first[1].decode())],
            )
