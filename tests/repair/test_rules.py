"""Each built-in rule, given a hand-made hazard and a text in memory, proposes exactly these patches."""

import ast
import textwrap
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest

from kbisect import rules
from kbisect.code.sources import Sources
from kbisect.code.toolkit import Toolkit
from kbisect.model import Access, Cause, Frame, Hazard, Launch
from kbisect.repair.library import BUILT_IN, Library

HEAD = "  __shared__ int s[128];\n  int t = threadIdx.x;\n"
FILL = "  s[t] = in[t];\n"
TOP = FILL + "  __syncthreads();\n  if (t < 64) s[t] += s[t + 64];\n  __syncthreads();\n"


def kernel(body, before=""):
    return f"{before}\n__global__ void work(const int* in, int* out) {{\n{HEAD}{body}}}\n"


def numba(body):
    return (
        "from numba import cuda, int32\n\n"
        "@cuda.jit(device=True)\ndef store(to, at, value):\n    to[at] = value\n\n"
        "@cuda.jit\ndef work(x):\n    box = cuda.shared.array(64, int32)\n    t = cuda.threadIdx.x\n"
    ) + textwrap.indent(body, "    ")


def triton(body, helpers=""):
    return (
        f"import triton\nimport triton.language as tl\n\n{helpers}"
        "@triton.autotune(CONFIGS, key=[])\n@triton.jit\ndef work(x, y, v, m, n, B: tl.constexpr):\n"
        "    i = tl.arange(0, B)\n"
    ) + textwrap.indent(body, "    ")


# A hazard names its statements by a piece of their text. " <- " leads from one to its caller.


def race(first, second=None, reach="block", actions=("write", "read"), threads=128):
    def hazard(stack):
        launch = Launch(1, "launch", "work", tuple, block=(threads, 1, 1))
        places = zip(actions, (first, second or first), strict=True)
        accesses = tuple(Access(action, launch, stack(place)) for action, place in places)
        return hazard_of(Cause.RACE, "race", accesses, reach=reach)

    return hazard


def rivals(place):
    return race(place, reach="grid", actions=("write", "write"))


def with_async(start, use, started, kind="race", action="write"):
    def hazard(stack):
        launch = Launch(1, "launch", "work", tuple, block=(128, 1, 1))
        accesses = (
            Access(action, launch, stack(start), 0, 0, started=started),
            Access("read", launch, stack(use), 0, 1),
        )
        return hazard_of(Cause.RACE, kind, accesses, space="shared")

    return hazard


def at_barrier(place, kind="skipped-barrier"):
    launch = Launch(1, "launch", "work", tuple)
    return lambda stack: hazard_of(Cause.BARRIER, kind, (Access("sync", launch, stack(place)),))


def in_streams(*queued, host=None, graph=0):
    def hazard(stack):
        launches = (
            Launch(n, "launch", "work", partial(stack, each), graph=graph) for n, each in enumerate(queued)
        )
        accesses = tuple(Access("write", each) for each in launches)[::-1]
        kind = "host-order" if host else "stream-order"
        return hazard_of(Cause.STREAM, kind, accesses, host_stack=stack(host) if host else ())

    return hazard


def hazard_of(cause, kind, accesses, frame=None, **rest):
    return Hazard(cause=cause, kind=kind, kernel=None, frame=frame, accesses=accesses, **rest)


def after(line, *added):
    """The change that puts lines below one, indented like it."""
    indent = line[: len(line) - len(line.lstrip())]
    return {line: line + "".join(f"\n{indent}{each}" for each in added)}


def in_step(offset):
    return [f"const auto theirs = s[t + {offset}];", "__syncwarp();", "s[t] += theirs;", "__syncwarp();"]


@dataclass
class Case:
    rule: str
    text: str
    hazard: object
    patches: list  # in the order in which they are tried; each maps old text to new


CUT = (
    "  if (t < 100) {\n    // one\n    s[t] = in[t];  // two\n"
    "    // three\n    out[t] = s[99 - t];\n    // four\n  }\n"
)
HALVING = "  for (int k = 64; k > 0; k /= 2) {\n    if (t < k) s[t] += s[t + k];\n  }\n"
TWO_IN_A_LOOP = "  for (int i = 0; i < 2; i++) {\n    s[t] = in[i * 128 + t];\n    sum += s[127 - t];\n  }\n"
SHUFFLE = "  for (int k = 16; k; k /= 2) v += __shfl_down_sync(0xffff, v, k);\n"
EVENT = (
    "cudaEvent_t ready;",
    "cudaEventCreateWithFlags(&ready, cudaEventDisableTiming);",
    "cudaEventRecord(ready, a);",
    "cudaStreamWaitEvent(b, ready, 0);",
    "cudaEventDestroy(ready);",
)

WAIT_ALL = 'asm volatile("cp.async.wait_all;" ::: "memory");'
PROXY_FENCE = 'asm volatile("fence.proxy.async;" ::: "memory");'

CASES = {
    "wait that lags by a stage": Case(
        "wait-for-async",
        kernel("  fetch(s);\n  cp_async_wait<STAGES - 1>();\n  __syncthreads();\n  use(s);\n"),
        with_async("fetch(s)", "use(s)", "asynchronous copy"),
        [
            {"<STAGES - 1>": "<STAGES - 1 - 1>"},
            {"<STAGES - 1>": "<0>"},
            after("  cp_async_wait<STAGES - 1>();", WAIT_ALL),
            after("  __syncthreads();", WAIT_ALL, "__syncthreads();"),
        ],
    ),
    "wait whose count is a type": Case(
        "wait-for-async",
        kernel("  send(s);\n  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<1>());\n  use(s);\n"),
        with_async("send(s)", "use(s)", "asynchronous copy"),
        [
            {"<1>": "<0>"},
            after("  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<1>());", WAIT_ALL, "__syncthreads();"),
        ],
    ),
    "products whose operands a producer overwrites": Case(
        "wait-for-async",
        kernel("  for (int i = 0; i < 4; i++) multiply(s);\n  commit_batch();\n  release(s);\n")
        + "__device__ void produce(int* s) {\n  fetch(s);\n}\n",
        with_async("multiply(s)", "fetch(s)", "matrix product"),
        [after("  commit_batch();", 'asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");')],
    ),
    "copy that only its mbarrier tells of": Case(
        "wait-for-async",
        kernel("  fetch(s);\n  use(s);\n"),
        with_async("fetch(s)", "use(s)", "bulk copy"),
        [],
    ),
    "store before a bulk copy": Case(
        "fence-async-proxy",
        kernel(FILL + "  count(t);\n  __syncthreads();\n  send(s);\n"),
        with_async("s[t] =", "send(s)", None, kind="unfenced"),
        [after("  count(t);", PROXY_FENCE), after(FILL.rstrip(), PROXY_FENCE)],
    ),
    "visit before the neighbour has started": Case(
        "keep-cluster-together",
        kernel("  auto all = cg::this_cluster();\n  if (t == 0) *all.map_shared_rank(s, 1) = 1;\n"),
        with_async("*all.map", "*all.map", None, kind="block-unstarted"),
        [after("  auto all = cg::this_cluster();", "all.sync();")],
    ),
    "captured wait that comes too late": Case(
        "add-graph-edge",
        "void run() {\n  fill<<<1, 1, 0, a>>>();\n  mark(a);\n"
        "  use<<<1, 1, 0, b>>>();\n  cudaStreamWaitEvent(b, done);\n}\n",
        in_streams("fill<<<", "use<<<", graph=1),
        [{"\n  cudaStreamWaitEvent(b, done);": "", **after("  mark(a);", "cudaStreamWaitEvent(b, done);")}],
    ),
    "tail as a while loop": Case(
        "syncwarp-reduction-tail",
        kernel(
            TOP + "  if (t < 32) {\n    int k = 32;\n"
            "    while (k) {\n      s[t] += s[t + k];\n      k /= 2;\n    }\n  }\n"
        ),
        race("s[t + k]", reach="warp"),
        [
            {"s[t] += s[t + k];": "if (t < k) s[t] += s[t + k];\n      __syncwarp();"},
            {"s[t] += s[t + k];": "\n      ".join(in_step("k"))},
        ],
    ),
    "tail written out": Case(
        "syncwarp-reduction-tail",
        kernel(TOP + "  if (t < 32) {\n    s[t] += s[t + 32];\n    s[t] += s[t + 16];\n  }\n"),
        race("s[t + 16]", reach="warp"),
        [
            after("    s[t] += s[t + 32];", "__syncwarp();")
            | {"s[t] += s[t + 16];": "if (t < 16) s[t] += s[t + 16];\n    __syncwarp();"},
            {f"s[t] += s[t + {k}];": "\n      ".join(["{", *in_step(k)]) + "\n    }" for k in (32, 16)},
        ],
    ),
    "tail as a macro for each step": Case(
        "syncwarp-reduction-tail",
        kernel(TOP + "  if (t < 32) {\n    STEP(32); STEP(16);\n  }\n", "#define STEP(k) s[t] += s[t + k]"),
        race("STEP(32)", reach="warp"),
        [
            {
                "s[t] += s[t + k]": "do { \\\n        if (t < (k)) s[t] += s[t + k]; \\\n"
                "        __syncwarp(); \\\n    } while (0)"
            },
            {"s[t] += s[t + k]": " \\\n        ".join(["do {", *in_step("k")]) + " \\\n    } while (0)"},
        ],
    ),
    "tail of conditional updates under half a warp": Case(
        "syncwarp-reduction-tail",
        kernel(
            "  if (t < 16) {\n#pragma unroll\n    for (int k = 16; k > 0; k >>= 1) {\n"
            "      if (s[t + k] > s[t]) {\n        s[t] = s[t + k];\n      }\n    }\n  }\n"
        ),
        race("s[t] = s[t + k]", reach="warp"),
        [
            {
                "if (t < 16) {\n#pragma unroll\n    for (int k = 16; k > 0; k >>= 1) {\n": (
                    "#pragma unroll\n  for (int k = 16; k > 0; k >>= 1) {\n    if (t < k) {\n"
                ),
                "      }\n    }\n": "      }\n    }\n    __syncwarp();\n",
            },
            {
                "if (s[t + k] > s[t]) {\n        s[t] = s[t + k];\n      }": (
                    "const auto theirs = s[t + k];\n      __syncwarp(0xffff);\n"
                    "      if (theirs > s[t]) {\n        s[t] = theirs;\n      }\n      __syncwarp(0xffff);"
                )
            },
        ],
    ),
    "tail is no cure between warps": Case("syncwarp-reduction-tail", kernel(HALVING), race("s[t + k]"), []),
    "every warp reduces its own part": Case(
        "barrier-before-reuse",
        kernel("  for (int k = 16; k > 0; k /= 2) {\n    if (t % 32 < 16) s[t] += s[t + k];\n  }\n"),
        race("s[t + k]", reach="warp"),
        [
            after("    if (t % 32 < 16) s[t] += s[t + k];", each)
            for each in ("__syncwarp();", "__syncthreads();")
        ],
    ),
    "first of two barriers in one loop": Case(
        "barrier-after-write",
        kernel(TWO_IN_A_LOOP),
        race("s[t] =", "sum +="),
        [after("    s[t] = in[i * 128 + t];", "__syncthreads();")],
    ),
    "second of two barriers in one loop": Case(
        "barrier-before-reuse",
        kernel(TWO_IN_A_LOOP),
        race("s[t] =", "sum +="),
        [
            after("    sum += s[127 - t];", "__syncthreads();"),
            after("    sum += s[127 - t];", "__syncthreads();")
            | after("    s[t] = in[i * 128 + t];", "__syncthreads();"),
        ],
    ),
    "loop with no body": Case(
        "barrier-before-reuse",
        kernel("  for (\n    int v = s[t + 1]++; v; v--) {\n  }\n"),
        race("int v"),
        [],
    ),
    "barrier that belongs in the loop": Case(
        "move-barrier-into-loop",
        kernel(FILL + "  __syncthreads();\n" + HALVING + "  __syncthreads();\n"),
        race("s[t + k]"),
        [{"  }\n  __syncthreads();\n": "    __syncthreads();\n  }\n"}],
    ),
    "branch that is cut keeps its comments": Case(
        "barrier-after-write",
        kernel(CUT),
        race("s[t] =", "out[t]"),
        [
            {"two\n": "two\n  }\n  __syncthreads();\n  if (t < 100) {\n"},
        ],
    ),
    "variable is carried over the cut": Case(
        "barrier-after-write",
        kernel("  if (t < 100) {\n    int other = 99 - t;\n    s[t] = in[t];\n    out[t] = s[other];\n  }\n"),
        race("s[t] =", "out[t]"),
        [
            {
                "  if (t < 100) {\n    int other = 99 - t;\n": "  int other = 99 - t;\n  if (t < 100) {\n",
                "in[t];\n": "in[t];\n  }\n  __syncthreads();\n  if (t < 100) {\n",
            }
        ],
    ),
    "barrier on one side of an if": Case(
        "move-barrier-out-of-branch",
        kernel(
            "  if (t < 64) {\n    s[t] = in[t];\n    __syncthreads();\n    out[t] = s[t + 64];\n"
            "  } else {\n    s[t] = 2 * in[t];\n  }\n"
        ),
        at_barrier("__syncthreads"),
        [
            {
                "    __syncthreads();\n    out[t] = s[t + 64];\n": "",
                "2 * in[t];\n  }\n": (
                    "2 * in[t];\n  }\n  __syncthreads();\n  if (t < 64) {\n    out[t] = s[t + 64];\n  }\n"
                ),
            }
        ],
    ),
    "barrier at the end of an if": Case(
        "move-barrier-out-of-branch",
        kernel("  if (t < 64) {\n    s[t] = in[t];\n    __syncthreads();\n  }\n"),
        at_barrier("__syncthreads"),
        [{"    __syncthreads();\n  }\n": "  }\n  __syncthreads();\n"}],
    ),
    "flag that is reset before all have seen it": Case(
        "barrier-before-reuse",
        kernel("  while (!atomicAdd(out + 1, 0)) {\n  }\n  if (t == 0) atomicExch(out + 1, 0);\n"),
        race("while", "atomicExch", "warp", ("read", "atomic")),
        [after("  }", each) for each in ("__syncwarp();", "__syncthreads();")],
    ),
    "exchange within a warp takes the cheaper barrier first": Case(
        "barrier-after-write",
        kernel(FILL + "  out[t] = s[t ^ 1];\n"),
        race("s[t] =", "out[t]", "warp"),
        [after(FILL.rstrip(), each) for each in ("__syncwarp();", "__syncthreads();")],
    ),
    "block of one warp takes the safer barrier first": Case(
        "barrier-after-write",
        kernel(FILL + "  out[t] = s[t ^ 1];\n"),
        race("s[t] =", "out[t]", "warp", threads=32),
        [after(FILL.rstrip(), each) for each in ("__syncthreads();", "__syncwarp();")],
    ),
    "barrier is not doubled": Case(
        "barrier-after-write",
        kernel(FILL + "  __syncthreads();\n  out[t] = s[127 - t];\n"),
        race("s[t] =", "out[t]"),
        [],
    ),
    "cooperative groups in a lambda": Case(
        "barrier-after-write",
        kernel(
            "  auto block = cooperative_groups::this_thread_block();\n"
            "  auto flip = [&](int t) {\n    s[t] = in[t];\n    return s[127 - t];\n  };\n"
            "  out[t] = flip(block.thread_rank());\n"
        ),
        race("s[t] = <- out[t]", "return <- out[t]"),
        [after("    s[t] = in[t];", "block.sync();")],
    ),
    "write and read in a macro": Case(
        "barrier-after-write",
        kernel(
            "  FLIP(t);\n",
            "#define FLIP(i) \\\n  do { \\\n    s[i] = in[i]; \\\n"
            "    out[i] = s[127 - (i)]; \\\n  } while (0)",
        ),
        race("FLIP(t)"),
        [after("    s[i] = in[i]; \\", "__syncthreads(); \\")],
    ),
    "shift in place": Case(
        "split-update",
        kernel("  s[t] = s[(t + 127) % 128];\n"),
        race("s[t] ="),
        [
            {
                "s[t] = s[(t + 127) % 128];": "const int updated = s[(t + 127) % 128];\n"
                "  __syncthreads();\n  s[t] = updated;\n  __syncthreads();"
            }
        ],
    ),
    "step of a scan": Case(
        "split-update",
        kernel("  if (t >= k) s[t] += s[t - k];\n  __syncthreads();\n"),
        race("s[t - k]"),
        [
            {
                "if (t >= k) s[t] += s[t - k];": "int updated{};\n  if (t >= k) updated = s[t] + s[t - k];\n"
                "  __syncthreads();\n  if (t >= k) s[t] = updated;"
            }
        ],
    ),
    "mask that leaves lanes out": Case(
        "correct-mask",
        kernel(SHUFFLE),
        at_barrier("v +=", "outside-mask"),
        [{"0xffff": "0xffffffffu"}, {"0xffff": "__activemask()"}],
    ),
    "mask in a wrapper's default argument": Case(
        "correct-mask",
        kernel(
            "  if (t < 4) {\n    out[t] = vote(in[t] > 0);\n  }\n",
            "__device__ int vote(bool p, unsigned mask = 0xffffffff) { return __ballot_sync(mask, p); }",
        ),
        at_barrier("__ballot_sync <- out[t]", "missing-lanes"),
        [
            after("  int t = threadIdx.x;", "const unsigned lanes = __ballot_sync(0xffffffffu, t < 4);")
            | {"> 0)": "> 0, lanes)"},
            {"> 0)": "> 0, __activemask())"},
        ],
    ),
    "mask in inline assembly": Case(
        "correct-mask",
        kernel('  asm("shfl.sync.up.b32 %0, %1, 1, 0, %1;" : "=r"(r) : "r"(v));\n'),
        at_barrier("asm", "outside-mask"),
        [{"0, %1;": "0, 0xffffffff;"}],
    ),
    **{
        f"atomic for {old}": Case(
            "atomic-update", kernel(f"  {old}\n"), rivals(old), [{old: new}] if new else []
        )
        for old, new in {
            "if (v > *out) *out = v;": "atomicMax(out, v);",
            "if (out[0] >= v) out[0] = v;": "atomicMin(&out[0], v);",
            "out[0] = max(v, out[0]);": "atomicMax(&out[0], v);",
            "out[0] -= v + 1;": "atomicAdd(&out[0], -(v + 1));",
            "int slot = (*out)++;": "int slot = atomicAdd(out, 1);",
            "int slot = ++out[0];": None,
            "if (out[v] == -1) out[v] = t;": "atomicCAS(&out[v], -1, t);",
            "if (!v || out[v] == -1) out[v] = t;": None,
            "if (out[v] == 0) { out[v] = 1; push(v); }": "if (atomicCAS(&out[v], 0, 1) == 0) { push(v); }",
            "out[0] = out[0] == v ? t : out[0];": "atomicCAS(&out[0], v, t);",
            "*out = *out >= 17 ? 0 : *out + 1;": "atomicInc(out, 17);",
            "*out = *out > 17 ? 0 : *out + 1;": None,
            "*out = *out == 0 || *out > v ? v : *out - 1;": "atomicDec(out, v);",
            "out[0] = v - out[0];": None,
            "out[t] += out[t + 1];": None,
        }.items()
    },
    "claim through a copy": Case(
        "atomic-update",
        kernel("  int old = out[v];\n  if (old == -1) out[v] = t;\n  use(old);\n"),
        rivals("out[v] = t"),
        [{"out[v];\n  if (old == -1) out[v] = t;": "atomicCAS(&out[v], -1, t);"}],
    ),
    "no atomic where the others only read": Case("atomic-update", kernel("  s[t] += 1;\n"), race("s[t]"), []),
    "one thread signals for its whole block": Case(
        "fence-before-signal",
        kernel(
            "  if (blockIdx.x == 0 && t < 100) {\n    out[2 + t] = in[t];\n"
            "    if (t == 0) atomicExch(out + 1, 1);\n  }\n"
            "  if (blockIdx.x == 1 && t == 0) {\n    while (!atomicAdd(out + 1, 0)) {\n    }\n"
            "    *out = out[101];\n  }\n"
        ),
        race("out[2 + t]", "out[101]", "grid"),
        [
            {
                "in[t];\n": "in[t];\n  }\n  __threadfence();\n  __syncthreads();\n"
                "  if (blockIdx.x == 0 && t < 100) {\n"
            },
            after("    out[2 + t] = in[t];", "__threadfence();", "__syncwarp();"),
            {"atomicExch(out + 1, 1);": "{\n      __threadfence();\n      atomicExch(out + 1, 1);\n    }"},
        ],
    ),
    "fence before the last block sums": Case(
        "fence-before-signal",
        kernel("  out[2 + blockIdx.x] = 1;\n  if (atomicAdd(out + 1, 1) == 1) *out = out[2] + out[3];\n"),
        race("out[2 + blockIdx.x]", "out[3]", "grid"),
        [after("  out[2 + blockIdx.x] = 1;", "__threadfence();")],
    ),
    "host reads before its copy has run": Case(
        "host-waits-for-stream",
        "int last() {\n  cudaMemcpyAsync(pinned, data, 128, cudaMemcpyDeviceToHost, stream);\n  idle();\n"
        "  for (int i = 0; i < 32; i++) {\n    sum += pinned[i];\n  }\n}\n",
        in_streams("cudaMemcpyAsync", host="sum +="),
        [
            after("  idle();", "cudaStreamSynchronize(stream);"),
            {"  idle();": "  cudaStreamSynchronize(stream);\n  idle();"},
        ],
    ),
    "host reads managed memory in another function": Case(
        "host-waits-for-stream",
        "void start() {\n  work<<<1, 1>>>(in, m);\n}\nint main() {\n  int got = *m;\n}\n",
        in_streams("work<<<", host="int got"),
        [after("  work<<<1, 1>>>(in, m);", "cudaDeviceSynchronize();")],
    ),
    "two streams": Case(
        "stream-wait-event",
        "void both() {\n  fill<<<1, 32, 0, a>>>(data);\n  idle();\n  use<<<1, 32, 0, b>>>(data);\n}\n",
        in_streams("fill", "use"),
        [
            after("  idle();", *EVENT),
            after("  fill<<<1, 32, 0, a>>>(data);", "cudaStreamSynchronize(a);"),
            after("  idle();", "cudaDeviceSynchronize();"),
        ],
    ),
    "triton: store, then a neighbour's load": Case(
        "triton-barrier",
        triton("tl.store(x + i, v)\n# theirs\nw = tl.load(x + i + 1)\n"),
        race("tl.store", "tl.load"),
        [after("    tl.store(x + i, v)", "tl.debug_barrier()")],
    ),
    "triton: sum": Case(
        "triton-atomic-update",
        triton("tl.store(x + i, tl.load(x + i, mask=m) + v, mask=m)  # the total\n"),
        rivals("tl.store"),
        [{"store(x + i, tl.load(x + i, mask=m) + v": "atomic_add(x + i, v"}],
    ),
    "numba: sum": Case(
        "numba-atomic-update",
        numba("x[0] += t  # the total\n"),
        rivals("x[0]"),
        [{"x[0] += t": "cuda.atomic.add(x, 0, t)"}],
    ),
    "numba: maximum": Case(
        "numba-atomic-update",
        numba("if t > x[0]:\n    x[0] = t\n"),
        rivals("x[0] = t"),
        [{"if t > x[0]:\n        x[0] = t": "cuda.atomic.max(x, 0, t)"}],
    ),
    "numba: loop": Case(
        "numba-barrier",
        numba("while step:\n    if t < step: box[t] += box[t + step]\n    step //= 2\n"),
        race("box[t] +=", reach="warp"),
        [after("        step //= 2", each) for each in ("cuda.syncwarp()", "cuda.syncthreads()")],
    ),
    "numba: branch that calls a helper": Case(
        "numba-barrier",
        numba("if t < 44:\n    store(box, t, x[t])\n    x[t] = box[43 - t]\n"),
        race("to[at] <- store(box", "box[43 - t]"),
        [
            {"x[t])\n": "x[t])\n    cuda.syncthreads()\n    if t < 44:\n"},
        ],
    ),
    "numba: barrier that some skip": Case(
        "numba-move-barrier",
        numba("if t >= 44:\n    box[t] = x[t]\n    cuda.syncthreads()\n"),
        at_barrier("syncthreads"),
        [{"        cuda.syncthreads()": "    cuda.syncthreads()"}],
    ),
    "numba: step of a scan": Case(
        "numba-split-update",
        numba("if t >= k:\n    box[t] += box[t - k]\ncuda.syncthreads()\n"),
        race("box[t] +="),
        [
            {
                "box[t] += box[t - k]": "updated = box[t] + box[t - k]\n"
                "    cuda.syncthreads()\n    if t >= k:\n        box[t] = updated"
            }
        ],
    ),
    "numba: a loop is not dropped from a split": Case(
        "numba-split-update",
        numba("if t >= 2:\n    for k in (1, 2): box[t] += box[t - k]\n"),
        race("box[t] +="),
        [],
    ),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("empty"))


def in_memory(root, texts):
    """The disk holds another variant, which no rule may see."""
    files = {root / name: text.encode() for name, text in texts.items()}
    for file in files:
        file.write_text("another variant\n")
    return Sources(root, Toolkit(Path("/cuda/bin/nvcc"), Path("/cuda/include")), list(files), files.get)


def stacks_in(file, text):
    def frame(piece):
        [line] = [number for number, each in enumerate(text.split("\n"), 1) if piece in each]
        return Frame("", str(file), line, text.split("\n")[line - 1].index(piece) + 1)

    return lambda pieces: tuple(map(frame, pieces.split(" <- ")))


def proposals(library, root, case):
    file = root / ("work.py" if case.rule.startswith(("numba", "triton")) else "work.cu")
    hazard = case.hazard(stacks_in(file, case.text))
    candidates = library.candidates(hazard, [], in_memory(root, {file.name: case.text}))
    return [each.files[file].decode() for each in candidates if each.patch == case.rule]


def patched(text, changes):
    for old, new in changes.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("name", CASES)
def test_rule_proposes(library, tmp_path, name):
    case = CASES[name]
    assert proposals(library, tmp_path, case) == [patched(case.text, each) for each in case.patches]


def test_every_built_in_rule_has_a_case(library):
    """Those that need a launch's values have theirs in the files beside this one."""
    by_values = {
        rule.name
        for rule in library.rules
        if rule.handled & {"out-of-bounds", "index-overflow", "uninitialized", "rejected"}
    }
    by_values |= {"launch-on-stream", "python-stream-wait", "reach-barrier-together"}
    with_cases = {case.rule for case in CASES.values() if case.patches}
    assert {rule.name for rule in library.rules} - by_values == with_cases


@pytest.mark.parametrize("file", sorted(BUILT_IN.glob("*.py")), ids=lambda file: file.stem)
def test_built_in_rule_uses_only_the_public_api(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    imported = {name.name for each in nodes if isinstance(each, ast.Import) for name in each.names}
    imported |= {
        f"{each.module}.{name.name}"
        for each in nodes
        if isinstance(each, ast.ImportFrom)
        for name in each.names
    }
    ours = {name for name in imported if name.startswith("kbisect")}
    assert ours and ours <= {f"kbisect.rules.{name}" for name in rules.__all__}
    assert [each.attr for each in nodes if isinstance(each, ast.Attribute) and each.attr[0] == "_"] == []


def test_race_is_ordered_for_its_widest_reach(library, tmp_path):
    text = kernel(FILL + "  out[t] = s[t + 1];\n")
    hazard = race("s[t] =", "out[t]", "warp")(stacks_in(tmp_path / "work.cu", text))
    sources = in_memory(tmp_path, {"work.cu": text})
    [candidate] = library.candidates(hazard, [replace(hazard, reach="block")], sources)
    assert b"__syncthreads" in candidate.files[tmp_path / "work.cu"]


def test_macro_is_found_in_its_header(library, tmp_path):
    text, header = kernel("  SHIFT(t);\n"), "#define SHIFT(i) s[i] = s[i + 1]\n"
    hazard = race("SHIFT")(stacks_in(tmp_path / "work.cu", text))
    sources = in_memory(tmp_path, {"work.cu": text, "shift.h": header})
    assert library.files_behind(hazard, sources) == [str(tmp_path / "shift.h"), str(tmp_path / "work.cu")]
    assert {tuple(each.files) for each in library.candidates(hazard, [], sources)} == {
        (tmp_path / "shift.h",)
    }


def test_pattern_is_mended_by_the_rule_that_saw_it(library, tmp_path):
    text = kernel(FILL + "  out[t] = s[127 - t];\n")
    sources = in_memory(tmp_path, {"work.cu": text})
    [pattern] = library.patterns(sources)
    [candidate] = library.candidates(hazard_of(pattern.cause, "pattern", (), pattern.frame), [], sources)
    assert (pattern.kernel, pattern.frame.line, candidate.patch) == ("work", 6, "barrier-after-write")
    assert candidate.files[tmp_path / "work.cu"].decode() == patched(
        text, after(FILL.rstrip(), "__syncthreads();")
    )


FIRST_FORMAT = """
from kbisect.rules import *

def propose(problem):
    assert (problem.hazard.cause, problem.hazard.kind, problem.reach) == (Cause.RACE, "race", "block")
    for gap in gaps(problem):
        assert gap.starts_with_write and not has_barrier(gap) and text_of(gap.upper).startswith("s[t]")
        yield gap.editor.insert_before(gap.lower, barriers_for(problem, gap.lower))
    for place, loop in loops_around(problem):
        yield at_end_of(place.editor, loop, f"{place.action}();")
    write, read = problem.statements
    editor, [call] = write.editor, walk(write.function, "call_expression")
    lines = editor.lines_of(write.statement)
    yield editor.remove(write.statement) + editor.insert_after(read.statement, lines)
    yield editor.replace(read.statement, ["if (t)", "\\tidle();"])
    yield [editor.replace_text(arguments_of(call)[0], callee_of(call)), Edit(write.source, 0, 0, "//")]
"""


def test_rule_in_the_first_format_still_works(tmp_path):
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/old_style.py").write_text(FIRST_FORMAT)
    write, read = "    s[t] = in[i * 128 + t];", "    sum += s[127 - t];"
    case = Case("old-style", kernel(TWO_IN_A_LOOP + "  use(sum);\n"), race(write, read), [])
    expected = [
        after(write, "__syncthreads();"),
        after(read, "write();"),
        {f"{write}\n{read}": f"{read}\n{write}"},
        {read: "    if (t)\n      idle();"},
        {"(sum)": "(use)", "\n__global__": "//\n__global__"},
    ]
    assert proposals(Library(tmp_path), tmp_path, case) == [patched(case.text, each) for each in expected]
