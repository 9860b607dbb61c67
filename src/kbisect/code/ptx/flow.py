"""Control and data flow in one function: its loops, and what decides when they end."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from kbisect.code.ptx.syntax import Body, Instruction, Malformed, Name, Register, registers_in
from kbisect.code.ptx.uses import ENDS, JUMPS, Uses, inputs_of, is_pure, results_of

_FROM_ELSEWHERE = (
    "ld",
    "ldu",
    "atom",
    "mbarrier",
    "ldmatrix",
    "wmma",
    "wgmma",
    "movmatrix",
    "tex",
    "tld4",
    "suld",
    "shfl",
    "vote",
    "match",
    "redux",
    "bar",
    "barrier",
)
_ORDERED = {"volatile", "relaxed", "acquire", "cv", "cg"}
_CLOCKS = ("%clock", "%globaltimer")
_MAX_CHOICE = 400  # instructions


@dataclass(frozen=True)
class Loop:
    state: list[Register]  # what decides its branches, and lasts into the next turn or comes from outside
    reads_memory: bool
    polls: bool


@dataclass(frozen=True)
class Choice:
    """A branch that does no more than a select: its ways meet again, having only set registers."""

    end: int
    registers: list[Register]  # those of them that are read later


class Flow:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._code = code = body.instructions
        after_jumps = (index + 1 for index, instruction in enumerate(code) if instruction.opcode in ENDS)
        self._starts = sorted({0, len(code), *body.labels.values(), *after_jumps})
        self._next = [self._successors(block) for block in range(len(self._starts) - 1)] + [[]]
        self._previous: dict[int, list[int]] = defaultdict(list)
        for block, successors in enumerate(self._next):
            for successor in successors:
                self._previous[successor].append(block)
        self._reach = self._reachability()
        self._states: dict[frozenset[int], tuple[list[Register], set[str], bool]] = {}

    def leads_to(self, first: int, second: int) -> bool:
        """Can the instruction at `second` run after the one at `first`?"""
        start, end = self._block_of(first), self._block_of(second)
        return (start == end and first < second) or bool(self._reach[start] >> end & 1)

    def blocks_in_order(self) -> list[range]:
        """The basic blocks that can run, each before all that it leads to, except around a loop."""
        finished: list[int] = []
        path, seen = [(0, sorted(self._next[0]))], {0}
        while path:
            if not (successors := path[-1][1]):
                finished.append(path.pop()[0])
            elif (block := successors.pop()) not in seen:
                seen.add(block)
                path.append((block, sorted(self._next[block])))
        # The blocks of a loop reach the same ones.
        loops: dict[int, list[int]] = defaultdict(list)
        for block in reversed(finished):
            loops[self._reach[block] | 1 << block].append(block)
        blocks = (block for loop in loops.values() for block in loop if block < len(self._starts) - 1)
        return [range(self._starts[block], self._starts[block + 1]) for block in blocks]

    def in_loop(self, index: int) -> bool:
        return self.leads_to(index, index)

    def loop_closed_by(self, index: int) -> Loop | None:
        if index not in self._back_edges:
            return None
        block = self._block_of(index)
        nest = frozenset(
            other
            for other in range(len(self._next))
            if self._reach[block] >> other & self._reach[other] >> block & 1
        )
        if nest not in self._states:
            code = self._instructions(nest)
            deciding = _slice((each for each in code if each.opcode in ENDS), code)
            state = {register for each in deciding for register in results_of(each)}
            reads = any(each.opcode in _FROM_ELSEWHERE for each in deciding)
            news = {register.name for each in deciding if _brings_news(each) for register in results_of(each)}
            self._states[nest] = sorted(state, key=lambda register: register.name), news, reads
        registers, news, reads = self._states[nest]
        lasting = news.union(self.live_around(index))
        return Loop([each for each in registers if each.name in lasting], reads, bool(self._polls[index]))

    def choice_at(self, index: int) -> Choice | None:
        if self._code[index].opcode != "bra" or not self._code[index].guard:
            return None
        at, end, results = index, index + 1, set()
        while at < end:
            instruction = self._code[at]
            if instruction.opcode == "bra" and (target := self._targets(instruction)[0]) > at:
                end = max(end, target)
            elif not is_pure(instruction):
                return None
            if end > index + _MAX_CHOICE or end == len(self._code):
                return None
            results.update(results_of(instruction))
            at += 1
        live = self._live_in[self._block_of(end)]
        return Choice(
            end, sorted((each for each in results if each.name in live), key=lambda each: each.name)
        )

    def live_around(self, index: int) -> list[str]:
        """The registers that this instruction, or one after it, may read before it writes them."""
        block = self._block_of(index)
        return sorted(self._live_before(block, index, self._live_in))

    def live_spans(self) -> dict[str, tuple[int, int]]:
        """The first and the last instruction at which each register passes from block to block."""
        edges: dict[str, list[int]] = defaultdict(list)
        for block, live in enumerate(self._live_in):
            places = [self._starts[block], *(self._starts[each + 1] - 1 for each in self._previous[block])]
            for name in live:
                edges[name] += places
        return {name: (min(places), max(places)) for name, places in edges.items()}

    def _live_before(self, block: int, index: int, live_in: list[set[str]]) -> set[str]:
        live: set[str] = set().union(*(live_in[successor] for successor in self._next[block]))
        for instruction in reversed(self._code[index : self._starts[block + 1]]):
            if not instruction.guard:
                live.difference_update(register.name for register in results_of(instruction))
            live.update(register.name for register in inputs_of(instruction))
        return live

    @cached_property
    def _live_in(self) -> list[set[str]]:
        live_in: list[set[str]] = [set() for _ in self._next]
        pending = dict.fromkeys(range(len(self._next) - 1))
        while pending:
            block, _ = pending.popitem()
            if (live := self._live_before(block, self._starts[block], live_in)) != live_in[block]:
                live_in[block] = live
                pending |= dict.fromkeys(self._previous[block])
        return live_in

    @cached_property
    def uses(self) -> Uses:
        return Uses(self._code)

    def follows_a_wait(self, index: int) -> bool:
        """Does it come after, and outside, a loop that polls one address?"""
        for back_edge, polls in self._polls.items():
            if polls and self.leads_to(back_edge, index) and not self.leads_to(index, back_edge):
                loop = self._code[self._back_edges[back_edge] : back_edge]
                changing = {register for each in loop for register in results_of(each)}
                if any(changing.isdisjoint(registers_in(each.operands[1])) for each in polls):
                    return True
        return False

    @cached_property
    def signal_reads(self) -> set[Instruction]:
        """Loads that belong to a protocol: polls, and the guess before a compare-and-swap."""
        polled = {
            address for polls in self._polls.values() for each in polls for address in each.operands[1:2]
        }
        loads = [each for each in self._code if each.opcode == "ld" and len(each.operands) > 1]
        found = {each for each in loads if each.operands[1] in polled and _ORDERED & set(each.modifiers)}
        copies = [each for each in self._code if each.opcode == "mov"]
        for swap in self._code:
            if swap.opcode == "atom" and "cas" in swap.modifiers and len(swap.operands) > 2:
                guessed = set(registers_in(swap.operands[2]))
                guessed.update(register for each in _slice([swap], copies) for register in inputs_of(each))
                found.update(
                    each
                    for each in loads
                    if guessed & set(results_of(each)) - set(registers_in(swap.operands[1]))
                )
        return found

    @cached_property
    def _back_edges(self) -> dict[int, int]:
        return {
            index: target
            for index, instruction in enumerate(self._code)
            for target in self._targets(instruction)
            if target <= index and self.leads_to(target, index) | (target == index)
        }

    @cached_property
    def _polls(self) -> dict[int, list[Instruction]]:
        return {index: self._polls_of(index, head) for index, head in self._back_edges.items()}

    def _polls_of(self, back_edge: int, head: int) -> list[Instruction]:
        first = self._block_of(head)
        blocks, frontier = {first}, [self._block_of(back_edge)]
        while frontier:
            if (block := frontier.pop()) not in blocks and self._reach[first] >> block & 1:
                blocks.add(block)
                frontier += self._previous[block]
        exits = [
            self._code[self._starts[block + 1] - 1]
            for block in blocks
            if not blocks.issuperset(self._next[block])
        ]
        deciding = _slice(exits, self._instructions(blocks))
        return [each for each in (*deciding, *self._retried(first, blocks, deciding)) if _can_poll(each)]

    def _retried(self, first: int, blocks: set[int], deciding: set[Instruction]) -> set[Instruction]:
        """What decides whether a turn of the loop leaves it as it was, as in `if (ready[i]) i++`."""
        if not any(map(_can_poll, self._instructions(blocks))):
            return set()
        carried = self._live_in[first]
        advancing = {each for each in deciding if any(one.name in carried for one in results_of(each))}
        idle = {block for block in blocks if advancing.isdisjoint(self._instructions([block]))}
        forward, backward = (_reached(first, idle, edges) for edges in (self._next, self._previous))
        if first not in forward:
            return set()
        branches = (self._code[self._starts[block + 1] - 1] for block in forward & backward)
        code = self._instructions(forward & backward)
        return _slice((each for each in branches if each.opcode in JUMPS), code) - deciding

    def _block_of(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def _instructions(self, blocks: Iterable[int]) -> list[Instruction]:
        return [
            each for block in blocks for each in self._code[self._starts[block] : self._starts[block + 1]]
        ]

    def _targets(self, instruction: Instruction) -> list[int]:
        if instruction.opcode not in JUMPS:
            return []
        match instruction.opcode, instruction.operands:
            case "bra", (Name(label),):
                labels = [label]
            case "brx", (_, Name(table)):
                labels = self._body.jump_tables.get(table, [])
            case _:
                labels = []
        # The translation spells these names in C, so they have to be the function's own.
        if not labels or not self._body.labels.keys() >= set(labels):
            raise Malformed(f"{instruction.mnemonic}, whose target is no label")
        return [self._body.labels[label] for label in labels]

    def _successors(self, block: int) -> list[int]:
        last = self._code[self._starts[block + 1] - 1]
        jumps = [self._block_of(target) for target in self._targets(last)]
        if last.opcode not in ENDS:
            return [block + 1]
        leaves = [] if jumps else [len(self._starts) - 1]
        return jumps + leaves + ([block + 1] if last.guard else [])

    def _reachability(self) -> list[int]:
        reach, changed = [0] * len(self._next), True
        while changed:
            changed = False
            for block in reversed(range(len(reach))):
                for successor in self._next[block]:
                    if (wider := reach[block] | reach[successor] | 1 << successor) != reach[block]:
                        reach[block], changed = wider, True
        return reach


def _can_poll(instruction: Instruction) -> bool:
    is_ordered_load = instruction.opcode == "ld" and bool(_ORDERED & set(instruction.modifiers))
    return is_ordered_load or instruction.opcode in ("atom", "mbarrier")


def _brings_news(instruction: Instruction) -> bool:
    """Can its result change while the thread's registers and the device's memory do not?"""
    is_from_a_call = instruction.opcode == "ld" and any(
        each.startswith("param") for each in instruction.modifiers
    )
    reads_a_clock = any(
        isinstance(each, Name) and each.name.startswith(_CLOCKS) for each in instruction.operands
    )
    return _can_poll(instruction) or is_from_a_call or reads_a_clock


def _reached(start: int, within: set[int], edges: list[list[int]] | dict[int, list[int]]) -> set[int]:
    """By at least one edge."""
    found: set[int] = set()
    frontier = [start]
    while frontier:
        new = within.intersection(edges[frontier.pop()]) - found
        found |= new
        frontier += new
    return found


def _slice(users: Iterable[Instruction], code: list[Instruction]) -> set[Instruction]:
    """The instructions of `code` whose results reach `users`."""
    makers = defaultdict(list)
    for instruction in code:
        for register in results_of(instruction):
            makers[register].append(instruction)
    found: set[Instruction] = set()
    frontier = list(users)
    while frontier:
        for register in inputs_of(frontier.pop()):
            new = makers.pop(register, [])
            found.update(new)
            frontier += new
    return found
