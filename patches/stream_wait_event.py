"""Makes one stream wait for the work of another.

Matches: work on two streams that uses the same memory, with no order between the streams.
Does: records an event on the first stream and has the second wait for it. If the first stream has no
name at that place, the host waits for it instead.
Why: streams run independently, whatever the order in which the host gave them work.
"""

from collections.abc import Iterator

from kbisect.rules import Edit, Problem

COST = 10
HANDLES = ("stream-order",)


def propose(problem: Problem) -> Iterator[list[Edit]]:
    earlier, later = problem.launch_chains
    producers, consumers = ([place for place in chain if place.stream] for chain in (earlier, later))
    for consumer in consumers:
        for busy in (each.stream for each in producers if each.stream != consumer.stream):
            event = consumer.unused_name("ready")
            lines = [
                f"cudaEvent_t {event};",
                f"cudaEventCreateWithFlags(&{event}, cudaEventDisableTiming);",
                f"cudaEventRecord({event}, {busy});",
                f"cudaStreamWaitEvent({consumer.stream}, {event}, 0);",
                f"cudaEventDestroy({event});",
            ]
            yield consumer.insert_before(lines)
    waits = [f"cudaStreamSynchronize({each.stream});" for each in producers]
    if later and not consumers:
        yield from (later[0].insert_before([wait]) for wait in waits)
    if producers:
        yield producers[0].insert_after([waits[0]])
    if later:
        yield later[0].insert_before(["cudaDeviceSynchronize();"])
