"""Finds the barriers after which nothing writes shared memory before the next. No race can be there."""

from itertools import pairwise

from kbisect.devices.cpu.lanes.ir import Action, Step


def barriers_before_reading(steps: list[Step]) -> set[Step]:
    earlier: dict[Step, list[Step]] = {step: [] for step in steps}
    for step, following in pairwise(steps):
        if step.guard or step.action not in (Action.JUMP, Action.EXIT, Action.GIVE_UP):
            earlier[following].append(step)
        if step.target:
            earlier[step.target].append(step)
    # A thread's copies land at its end at the latest.
    copies = any(step.action == Action.COPY for step in steps)
    lead_to_a_write = {
        step for step in steps if step.may_write_shared or (copies and step.action == Action.EXIT)
    }
    frontier = list(lead_to_a_write)
    while frontier:
        new = set(earlier[frontier.pop()]) - lead_to_a_write
        lead_to_a_write |= new
        frontier += (step for step in new if step.action != Action.BARRIER)
    return {step for step in steps if step.action == Action.BARRIER} - lead_to_a_write
