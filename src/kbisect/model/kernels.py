"""Kernels: as they are written, instantiated and launched."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kbisect.model.places import Stack

Triple = tuple[int, int, int]
Ranges = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Definition:
    """A kernel as it is written. Patches aim at it, and a fix leaves every instance of it clean."""

    qualified_name: str
    file: str | None = None
    line: int | None = None
    real_file: str | None = None  # with links resolved
    overload: int = 0  # its place among those of that name in the file

    def __eq__(self, other: object) -> bool:
        """A device that sees only symbols cannot tell the file, so an unknown one matches any."""
        if not isinstance(other, Definition) or self.qualified_name != other.qualified_name:
            return False
        is_same = (self.real_file, self.overload) == (other.real_file, other.overload)
        return is_same or None in (self.real_file, other.real_file)

    def __hash__(self) -> int:
        return hash(self.qualified_name)

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition("::")[2]


@dataclass(frozen=True)
class Kernel:
    """A definition with its template arguments. Launches and evidence belong to it."""

    definition: Definition
    instance: str
    symbol: str = field(default="", compare=False)  # changes with a rebuild
    # Of Triton's: `name:type` for each parameter that a launch gives, and `name=value` for the others.
    signature: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def file(self) -> str | None:
        return self.definition.file

    @property
    def line(self) -> int | None:
        return self.definition.line


@dataclass(frozen=True)
class Argument:
    """One of a launch's, as its bits."""

    value: int  # as a signed integer, or an address
    size: int
    allocation: tuple[int, int] | None = None  # the address and size of the one that it points into

    @property
    def room(self) -> int | None:
        """The bytes from a pointer to the end of its allocation."""
        return self.allocation and sum(self.allocation) - self.value


@dataclass(frozen=True, slots=True)
class Launch:
    """One piece of work in a stream: a kernel, or a copy or library call if `kernel` is None."""

    number: int
    kind: str  # launch, copy, download, fill, library, operator, event, free or callback
    name: str
    stack: Callable[[], Stack] = field(compare=False, repr=False)  # looked up on demand: there are thousands
    kernel: Kernel | None = None
    grid: Triple = (1, 1, 1)
    block: Triple = (1, 1, 1)
    stream: int = 0
    reads: Ranges = ()
    writes: Ranges = ()
    thread: int = 0  # of the host
    carries_nan: bool = False  # of a download
    makes_nan: bool = False  # of an operator
    graph: int = 0  # numbers the launch of the graph that it is a part of
    shared: int = field(default=0, compare=False)  # bytes of dynamic shared memory
    arguments: Callable[[], tuple[Argument, ...]] = field(default=tuple, compare=False, repr=False)

    @property
    def definition(self) -> Definition | None:
        return self.kernel.definition if self.kernel else None

    @property
    def work(self) -> Definition | str:
        """What it has in common with its like, in any build."""
        return self.definition or self.name


def definitions_of(launches: Iterable[Launch]) -> list[Definition]:
    """In the order of their first launches."""
    return list(dict.fromkeys(launch.kernel.definition for launch in launches if launch.kernel))


def named(definitions: Iterable[Definition], qualified_name: str) -> list[Definition]:
    """Those that a name read in source can mean: a macro may have opened more namespaces than it shows."""
    alike = [each for each in definitions if each.name == qualified_name.rpartition("::")[2]]
    exact = [each for each in alike if each.qualified_name == qualified_name]
    return exact or [each for each in alike if each.qualified_name.endswith(f"::{qualified_name}")]
