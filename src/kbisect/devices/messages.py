"""All that the native code and Python say to each other, as lines of JSON. codec.py makes the C++ of it.

A `str` must be UTF-8, so the names of files and whatever else must arrive unchanged are `bytes`.
"""

from typing import Annotated, ClassVar

from msgspec import Struct

U32 = Annotated[int, "u32"]  # a bare int has 64 bits, and neither has a sign
Triple = tuple[U32, U32, U32]
Pairs = tuple[tuple[int, int], ...]


class Part(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A value inside a message."""


class Message(Part, tag=True):
    """One line, whose field `type` names its class."""


# Events, which each process appends to a file of its own.


class CodeAddress(Part):
    binary: bytes
    offset: int


class HostStack(Message):
    id: int
    frames: list[CodeAddress]
    python: bytes  # as the agent in a Python process gives them, or empty


class Launch(Part):
    kernel: int
    grid: Triple
    block: Triple
    shared: int
    parameters: bytes = b""  # their first kilobyte, in a checked run
    allocations: Pairs = ()  # the addresses and sizes of those that they point into


class Work(Message):
    id: int
    kind: str
    name: str
    stream: int
    stack: int
    thread: int
    launch: Launch | None = None
    graph: int = 0  # numbers the launch of the graph that it is a part of


class Footprint(Message):
    work: int
    reads: Pairs  # starts and ends
    writes: Pairs


class NanSeen(Message):
    """A download carries one, or an operator makes one."""

    work: int


class FailedCall(Message):
    call: str
    code: int
    stack: int


class Snapshot(Message):
    launch: Launch
    cooperative: bool
    cluster: Triple  # zeros if it has none
    parameters: bytes
    variables: list[int]
    allocations: Pairs  # addresses and sizes


class Access(Part):
    """A copy has no kernel, site or thread, and a barrier has no kind."""

    work: int
    kernel: int | None = None
    site: int | None = None
    block: int | None = None
    thread: int | None = None
    kind: int | None = None


class Refusal(Message, kw_only=True):
    what: bytes  # empty if the instruction at `access` is not supported
    access: Access | None = None
    stack: int
    waits_for_host: bool = False


class Allocation(Part):
    address: int
    size: int
    freed: bool
    stack: int


class Place(Part):
    space: str
    address: int
    allocation: Allocation | None = None


class Finding(Message, kw_only=True):
    kind: str
    access: Access
    earlier: Access | None = None
    place: Place | None = None
    size: int | None = None
    are_twins: bool = False  # the two threads of a race: see native/checks/twins.h
    used_at: int | None = None  # the site that used what an access read from unwritten memory

    @property
    def sides(self) -> list[Access]:
        """In the order in which they ran."""
        return [self.earlier, self.access] if self.earlier else [self.access]


class HostOrder(Finding, kw_only=True):
    stack: int
    host_writes: bool
    is_flag: bool = False  # the host may be polling it, which only a failure can disprove


class BadMask(Finding, kw_only=True):
    mask: int
    lanes: int | None = None
    lane: int | None = None


class Deadlock(Finding, kw_only=True):
    arrived: int
    expected: int


class UnfinishedPhase(Finding, kw_only=True):
    arrived: int
    expected: int
    bytes_due: int
    bytes_over: int


class AbsentBlock(Finding, kw_only=True):
    other_block: int


class OutsideSurface(Finding, kw_only=True):
    at: Triple
    sides_in_bytes: Triple


class EndlessLoop(Finding, kw_only=True):
    threads: int
    reads_memory: bool


class FailedAssert(Finding, kw_only=True):
    expression: bytes
    file: bytes
    line: int


class NotFinite(Finding, kw_only=True):
    operands: str


class IndexOverflow(Finding, kw_only=True):
    """The access is at the instruction that wrapped, and `used_at` at the one that took the address."""

    operands: str


class BadOperand(Message):
    kind: str
    call: str
    stack: int


class Rejected(Message):
    kind: str
    launch: Launch
    why: str
    stack: int
    work: int  # the latest before it


KernelFinding = (
    Finding
    | HostOrder
    | BadMask
    | Deadlock
    | UnfinishedPhase
    | AbsentBlock
    | OutsideSurface
    | EndlessLoop
    | FailedAssert
    | NotFinite
    | IndexOverflow
)
AnyFinding = KernelFinding | BadOperand | Rejected
AnyEvent = HostStack | Work | Footprint | NanSeen | FailedCall | Snapshot | Refusal | AnyFinding


class LaunchSite(Message):
    """The one event of a GPU's recorder."""

    kernel: str
    stack: HostStack


# Requests over the socket, each after its reply.


class Request(Message, kw_only=True):
    reply: ClassVar[type[Message]]
    payload: int = 0  # so many raw bytes follow the line


class Problem(Message):
    """Stands in for any reply, and says why the run must stop."""

    reason: bytes


class Variable(Part):
    size: int
    managed: bool
    initial: bytes


class Pointer(Part):
    """In the initial bytes of one variable, to another."""

    holder: int
    offset: int
    target: int


class Module(Message):
    id: int
    variables: list[Variable]
    pointers: list[Pointer]


class LoadModule(Request):
    """The payload is the module's image."""

    reply = Module
    program: bytes
    names: list[str]


class Extent(Part):
    offset: int
    size: int


class Routine(Part):
    name: str
    library: bytes


class WarpConstant(Part):
    slot: U32
    width: U32
    value: int


class WarpAccess(Part):
    site: U32
    width: U32  # of one element
    count: U32
    kind: U32
    offset: int
    is_shared: bool  # otherwise the address is a generic one
    holds_floats: bool = False


class WarpStep(Part):
    """A `Step` of cpu/lanes/ir.py. Values have become slots: offsets into a warp's registers."""

    action: str
    operands: list[U32]  # the results, then the inputs
    kept: list[Extent] = []  # the slots and widths of the results whose other lanes are still needed
    guard: U32 = 0
    is_negated: bool = False
    routine: int | None = None
    target: U32 = 0
    fuel: U32 = 0
    reason: str = ""
    only_reads_follow: bool = False  # in shared memory, from this barrier to the next
    access: WarpAccess | None = None


class WarpForm(Part):
    routines: list[Routine]
    constants: list[WarpConstant]
    prologue: list[WarpStep]
    steps: list[WarpStep]
    register_bytes: U32
    local_variables: list[Extent]
    depends_on_order: bool


class Kernel(Part):
    id: U32
    schedule: str
    sites: U32
    dynamic_shared_start: U32
    static_shared: U32
    local_size: U32
    max_threads: U32
    architecture: U32
    float_control: U32  # the processor's rounding and denormal bits, which experiments vary
    is_watched: bool  # for a snapshot
    is_tiled: bool
    host_reach: U32
    parameters: list[Extent]
    shared_variables: list[Extent]
    variable_numbers: list[int]
    registers: U32  # of each thread; 0 if the program has no machine code to tell it
    cluster: Triple  # zeros if the kernel does not say
    needs_clusters: bool
    reserved_shared: U32  # its offset, or 0
    warp_form: WarpForm | None = None


class FoundKernel(Message):
    kernel: Kernel | None


class FindKernel(Request):
    reply = FoundKernel
    module: int
    name: str


class KernelName(Message):
    name: str | None


class NameKernel(Request):
    """The one that a kernel launches."""

    reply = KernelName
    parent: int
    pointer: int


class ScalarForm(Message):
    library: bytes


class CompileScalarForm(Request):
    reply = ScalarForm
    kernel: int
    seeks_wraps: bool


class FoundVariable(Message):
    number: int | None


class FindVariable(Request):
    reply = FoundVariable
    module: int
    name: str


class Computed(Message):
    results: bytes
    has_bad_index: bool = False


class Computation(Request):
    """A maths library's call. The payload is what it reads, and the results are what it writes."""

    reply = Computed


class FourierTransform(Computation):
    sizes: list[int]
    element_size: int  # of a real number
    is_real: bool
    is_inverse: bool


class SparseMatrix(Part):
    format: str
    rows: int
    columns: int
    count: int
    base: int
    index_size: int
    element_size: int


class SparseTranspose(Computation):
    a: SparseMatrix


class SparseProduct(Computation):
    a: SparseMatrix
    flip_a: bool
    width: int
    b_by_column: bool
    c_by_column: bool


class TriangularSolve(Computation):
    a: SparseMatrix
    flip_a: bool
    is_lower: bool
    has_unit_diagonal: bool


class IncompleteLu(Computation):
    a: SparseMatrix
    factors: bool  # or only looks for a missing pivot


class SparseSolve(Computation):
    call: str
    a: SparseMatrix
    method: str
    solves: bool  # or only looks for a zero pivot


class SparseOrdering(Computation):
    a: SparseMatrix
    narrows_band: bool  # or keeps the factors sparse


class SparsePermutation(Computation):
    a: SparseMatrix


AnyComputation = (
    FourierTransform
    | SparseTranspose
    | SparseProduct
    | TriangularSolve
    | IncompleteLu
    | SparseSolve
    | SparseOrdering
    | SparsePermutation
)


class Drained(Message):
    pass


class Drain(Request):
    """Has kbisect take in a process's events and empty their file, while the process waits."""

    reply = Drained
    process: int


class Hazards(Message):
    text: bytes


class NewHazards(Request):
    """Those that a process has shown since it last asked."""

    reply = Hazards
    process: int


AnyRequest = (
    LoadModule
    | FindKernel
    | NameKernel
    | CompileScalarForm
    | FindVariable
    | AnyComputation
    | Drain
    | NewHazards
)
