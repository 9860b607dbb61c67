"""Makes one stream wait for the work of another.

Matches: work on two streams that uses the same memory, with no order between the streams.
Does: records an event on the first stream and has the second wait for it. If the first stream has no
name at that place, the host waits for it instead.
Why: streams run independently, whatever the order in which the host gave them work.
"""

from collections.abc import Iterator

from kbisect.repair.streams import stream_of
from kbisect.repair.structure import unused_name
from kbisect.rules import Edit, Problem

COST = 10


def propose(problem: Problem) -> Iterator[list[Edit]]:
    if problem.hazard.kind != "stream-order":
        return
    launches = sorted((each.launch for each in problem.hazard.accesses), key=lambda launch: launch.number)
    earlier, later = (
        [(place, stream_of(place)) for place in problem.places(launch.stack())] for launch in launches
    )
    producers, consumers = (
        [(place, stream) for place, stream in chain if stream] for chain in (earlier, later)
    )
    for place, waiting in consumers:
        for _, busy in producers:
            if busy != waiting:
                event = unused_name(place.statement, "ready")
                lines = [
                    f"cudaEvent_t {event};",
                    f"cudaEventCreateWithFlags(&{event}, cudaEventDisableTiming);",
                    f"cudaEventRecord({event}, {busy});",
                    f"cudaStreamWaitEvent({waiting}, {event}, 0);",
                    f"cudaEventDestroy({event});",
                ]
                yield place.editor.insert_before(place.statement, lines)
    for place, _ in later[:1] if not consumers else ():
        yield from (
            place.editor.insert_before(place.statement, [f"cudaStreamSynchronize({busy});"])
            for _, busy in producers
        )
    for place, busy in producers[:1]:
        yield place.editor.insert_after(place.statement, [f"cudaStreamSynchronize({busy});"])
    for place, _ in later[:1]:
        yield place.editor.insert_before(place.statement, ["cudaDeviceSynchronize();"])
