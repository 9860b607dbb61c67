"""A hunk knows its function, and is device code only if the host code cannot tell."""

from pathlib import Path

import pytest

from kbisect.code import source
from kbisect.code.hunks import hunks_of
from kbisect.code.names import qualified_name
from kbisect.model import Entry

CUDA = """namespace totals {
__global__ void __launch_bounds__(64) kernel(int* s, int* from_host) {
#define STEP \\
  2
  s[0] = 1;
  if (s[1]) {
    s[2] = 2;
  }
}
__device__ int brief() { return 3; }
}
__host__ __device__ int both() {
  return 4;
}
MY_HOST __device__ int hidden() {
  return 5;
}
void launch(int* a, int* b) /* not __global__ */ {
  each([=] __device__ (int i) {
    a[i] = 6;
  });
  each([a, b] __device__ (int i) -> int {
    return a[7];
  });
  each([=] __host__ __device__ (int i) {
    a[i] = 8;
  });
  a[0] = 9;
}
"""
PYTHON = '''from numba import cuda

@cuda.jit
def reverse(a):
    a[0] = 1

TEXT = f"""
extern "C" __global__ void scale(float* x) {{
  x[0] = {SIZE};
}}
void launch() {{
  scale<<<1, 2>>>(0);
}}
"""
square = cupy.ElementwiseKernel("T x", "T y", "y = x * x;", "square")

def test():
    assert 3
'''
TRITON = """import triton as tr
from triton import jit, language as L

@jit
def helper(p):
    return L.load(p)

@tr.autotune([tr.Config({"B": 64})], key=["n"])
@tr.heuristics({"EVEN": lambda given: given["n"] % 2 == 0})
@tr.jit(do_not_specialize=["n"])
def shift(x, n, B: L.constexpr, EVEN: L.constexpr):
    L.store(x, helper(x + 1))

@numba.jit
def on_the_host(x):
    return 7
"""
EDITS = [
    (TRITON, "x + 1))\n", "x + 1))\n    L.debug_barrier()\n", True),
    (TRITON, "    return L.load", "    L.debug_barrier()\n    return L.load", True),
    (TRITON, "64", "128", False),
    (TRITON, "% 2", "% 4", False),
    (TRITON, "shift(x, n,", "shift(n, x,", False),
    (TRITON, "return 7", "return 8", False),
    (CUDA, "  s[0] = 1;\n", "  s[0] = 1;\n  __syncthreads();  // }\n", True),
    (CUDA, "  s[0] = 1;\n", "", True),
    (CUDA, "if (s[1]) {", "if (s[3]) {", True),
    (CUDA, "  }\n}\n__device__", "  }\n  s[4] = '}';\n}\n__device__", True),
    (CUDA, "return 3;", "return 30;", True),
    (CUDA, "a[i] = 6;", "atomicAdd(&a[i], 6);", True),
    (CUDA, "a[7]", "b[7]", True),
    (CUDA, "a[i] = 6;", "a[i] = b[i];", False),
    (CUDA, "kernel(int* s", "kernel(volatile int* s", False),
    (CUDA, "(64)", "(32)", False),
    (CUDA, "  s[0] = 1;\n", "#undef NDEBUG\n", False),
    (CUDA, "\\\n  2", "\\\n  3", False),
    (CUDA, "s[0] = 1;", "if (s) {", False),
    (CUDA, "s[0] = 1;", "}\nvoid host() {", False),
    (CUDA, "s[0] = 1;", "/* s[0] = 1;", False),
    (CUDA, "return 3; }", "return 3; } int host() { return 3; }", False),
    (CUDA, "return 3; }", "return 3; // }", False),
    (CUDA, "return 4", "return 40", False),
    (CUDA, "return 5", "return 50", False),
    (CUDA, "= 8", "= 80", False),
    (CUDA, "= 9", "= 90", False),
    (PYTHON, "    a[0] = 1\n", "    a[0] = 1\n    cuda.syncthreads()\n", True),
    (PYTHON, "  x[0] =", "  __syncwarp();\n  x[0] =", True),
    (PYTHON, "x * x", "x * x * x", True),
    (PYTHON, "    a[0] = 1\n", "    a[0] = 1\nSIZE = 2\n", False),
    (PYTHON, "reverse(a)", "reverse(a, b)", False),
    (PYTHON, "@cuda.jit", "@cuda.jit(debug=True)", False),
    (PYTHON, "float* x", "double* x", False),
    (PYTHON, "{SIZE}", "{OTHER}", False),
    (PYTHON, "{SIZE}", "{SIZE} + {launch()}", False),
    (PYTHON, "<<<1, 2>>>", "<<<1, 1>>>", False),
    (PYTHON, '"T y", "y = x * x;"', '"T z", "z = x * x;"', False),
    (PYTHON, "assert 3", "assert 4", False),
]


def hunk_for(text, old, new):
    assert text.count(old) == 1
    entries = (Entry(each.encode(), 0o644) for each in (text, text.replace(old, new)))
    [hunk] = hunks_of(Path("k.cu" if text is CUDA else "k.py"), *entries)
    return hunk


@pytest.mark.parametrize(("text", "old", "new", "expected"), EDITS, ids=[each[2] for each in EDITS])
def test_only_an_edit_that_stays_in_a_device_body_is_device_code(text, old, new, expected):
    assert hunk_for(text, old, new).is_device_code is expected


def test_an_edit_to_a_signature_is_still_in_its_kernel():
    hunk = hunk_for(CUDA, "kernel(int* s", "kernel(volatile int* s")
    assert (hunk.function, hunk.qualified_name) == ("kernel", "totals::kernel")
    assert hunk.is_in_device_function


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('extern "C" { __global__ void k() {} }', "k"),
        ("namespace a::b { namespace { template <class T> __global__ void k(T) {} } }", "a::b::k"),
        ("template <> __global__ void k<n::pair<int>>() {}", "k"),
        ("namespace a { template <> struct S<int> { int& operator()() {} }; }", "a::S::operator()"),
        ("namespace a { template <class T> T* S<T>::get() {} }", "a::S::get"),
        ("class S { bool operator<(S) {} };", "S::operator<"),
        ("S::operator int() {}", "S::operator int"),
    ],
)
def test_qualified_name(text, name):
    [function] = source.walk(source.Source(Path("k.cu"), text.encode()).root, "function_definition")
    assert qualified_name(function) == name


@pytest.mark.parametrize(
    "head",
    [
        "{} __global__ void",
        "__global__ {} void",
        "__global__ void {}",
        "template <int N> __global__ void\n{}\n",
    ],
)
@pytest.mark.parametrize(
    "attribute",
    [
        "__cluster_dims__(2, 1, 1)",
        "__launch_bounds__(128)",
        "__launch_bounds__(int(N * (2 + 1)), 2,\n  1)",
        "__launch_bounds__(64) __cluster_dims__(2)",
        "__maxnreg__(32)",
    ],
)
def test_a_kernel_is_found_wherever_its_attributes_stand(head, attribute):
    text = head.format(attribute) + " swap(int* data) {\n  data[0] = 1;\n}\n"
    parsed = source.Source(Path("k.cu"), text.encode())
    [kernel] = parsed.device_functions
    assert qualified_name(kernel) == "swap"
    assert attribute in text[kernel.start_byte : kernel.end_byte]
    assert list(map(source.declared_name, source.parameters_of(kernel))) == ["data"]
    assert source.text_of(parsed.statement_at(text.count("\n") - 1)) == "data[0] = 1;"
