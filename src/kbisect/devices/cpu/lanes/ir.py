"""The steps of a warp, on values that have a width and 32 lanes. native/warps/ runs them."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from kbisect.devices.messages import WarpAccess


@dataclass(frozen=True, eq=False)
class Value:
    bits: int


@dataclass(frozen=True)
class Constant:
    bits: int
    number: int


Input = Value | Constant


class Action(StrEnum):
    COMPUTE = auto()
    LOAD = auto()  # its first input is the address, as for the next three
    STORE = auto()
    UPDATE = auto()  # an atomic whose result goes nowhere
    COPY = auto()  # cp.async; then come the source, and how many bytes it has
    COMMIT = auto()
    AWAIT = auto()
    CONVERGE = auto()  # these three wait for the lanes of a mask, and order no access,
    EXCHANGE = auto()  # the reads before them,
    SYNC = auto()  # or all
    BARRIER = auto()
    LABEL = auto()
    JUMP = auto()
    EXIT = auto()
    GIVE_UP = auto()  # the launch is left to the scalar executor


@dataclass(frozen=True)
class Guard:
    predicate: Input
    negated: bool = False


@dataclass(frozen=True, eq=False)
class Step:
    action: Action
    results: tuple[Value, ...] = ()
    inputs: tuple[Input, ...] = ()
    guard: Guard | None = None
    routine: str = ""  # C, without the function's name
    is_steady: bool = False  # in every block, the same inputs give the same results and nothing else
    access: WarpAccess | None = None
    may_write_shared: bool = False
    target: "Step | None" = None
    fuel: int = 0
    reason: str = ""


@dataclass
class Code:
    steps: list[Step] = field(default_factory=list)
    local_variables: list[tuple[int, int]] = field(default_factory=list)  # offsets and sizes
    updates: set[str] = field(default_factory=set)  # the kinds of atomic whose order does not matter
    depends_on_order: bool = False
