"""Which stream a host statement gives its work to."""

import re

from kbisect.code.source import arguments_of, callee_of, text_of, walk
from kbisect.repair.problem import Place


def stream_of(place: Place) -> str | None:
    """The expression, or nothing if the statement does not show one."""
    for call in walk(place.statement, "call_expression"):
        if launch := next(walk(call, "kernel_call_syntax"), None):
            return text_of(launch.named_children[3]) if len(launch.named_children) > 3 else "0"
        arguments = [text_of(each) for each in arguments_of(call)]
        if re.fullmatch(r"cudaMem\w+Async", callee_of(call)):
            is_default = arguments[-1].startswith("cudaMemcpy") or (
                callee_of(call) == "cudaMemsetAsync" and len(arguments) == 3
            )
            return "0" if is_default else arguments[-1]
        if named := [
            each
            for each in arguments
            if re.search("stream", each, re.I) and "(" not in each.removesuffix("()")
        ]:
            return named[-1]
    return None
