"""Real PyTorch extensions on the CPU device. Most include none of PyTorch's headers, which are slow."""

import json
import site
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from repositories import branch, commit, head
from support import KBISECT, answer, wait_until

from kbisect.code.origins import with_line_marks
from kbisect.code.toolkit import find_toolkit
from kbisect.workspace.builds.extensions.setups import Setup, module_among, setups_run_by

FIXED = ("fixed", "race", "flip")

KERNEL = """\
static __global__ void flip(float* x) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = tile[63 - threadIdx.x];
}
"""
MENDED = KERNEL.replace("    x[threadIdx.x] = tile", "    __syncthreads();\n    x[threadIdx.x] = tile")
MODULE = """\
#include <Python.h>
#include "flip.cuh"

static PyObject* flip_at(PyObject*, PyObject* address) {
    flip<<<1, 64>>>(static_cast<float*>(PyLong_AsVoidPtr(address)));
    Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit__C() {
    static PyMethodDef methods[] = {{"flip_at", flip_at, METH_O}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
    return PyModule_Create(&module);
}
"""
SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

modules = [CUDAExtension("flips._C", ["csrc/module.cu"])]
setup(name="flips", packages=["flips"], package_dir={"": "src"}, ext_modules=modules,
      cmdclass={"build_ext": BuildExtension})
"""
PACKAGE = """\
from flips import _C


def flipped(x):
    x = x.clone()
    _C.flip_at(x.data_ptr())
    return x
"""
TEST = """\
import torch
from flips import flipped


def test_flip():
    x = torch.arange(64.0, device="cuda")
    torch.testing.assert_close(flipped(x), x.flip(0))
"""
FILES = {
    ".gitignore": "build\n*.so\n*.egg-info\n__pycache__\n",
    "pytest.ini": "[pytest]\npythonpath = ops/src\n",
    "ops/setup.py": SETUP,
    "ops/csrc/flip.cuh": KERNEL,
    "ops/csrc/module.cu": MODULE,
    "ops/src/flips/__init__.py": PACKAGE,
    "test_flips.py": TEST,
}
HOME = next(each for each in find_toolkit().include.parents if (each / "bin/nvcc").exists())
WITHOUT_PTX = f"CUDA_HOME={HOME} TORCH_CUDA_ARCH_LIST=8.0"
BUILD = f"cd ops && {WITHOUT_PTX} {sys.executable} setup.py -q build_ext --inplace"
LAUNCHER = 'extern "C" void flip_at(float* x) { flip<<<1, 64>>>(x); }\n'
INLINE = f'''\
import ctypes

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
{KERNEL}
{LAUNCHER}"""


def test_flip():
    library = load_inline("flips", "", SOURCE, is_python_module=False, no_implicit_headers=True)
    x = torch.arange(64.0, device="cuda")
    ctypes.CDLL(library).flip_at(ctypes.c_void_p((y := x.clone()).data_ptr()))
    torch.testing.assert_close(y, x.flip(0))
'''
OPERATORS = {
    "fill.cu": """
        #include <cassert>

        __global__ void fill(float* x, int value) {
            assert(value < 100);
            x[threadIdx.x] = value;
        }

        void launch_fill(float* x, int count, int value) {
            fill<<<1, count>>>(x, value);
        }
        """,
    "operators.cpp": """
        #include <ATen/core/Tensor.h>
        #include <torch/library.h>

        void launch_fill(float* x, int count, int value);

        static void require_vector(const at::Tensor& x) {
            TORCH_CHECK(x.dim() == 1, "x must be a vector");
        }

        at::Tensor root_of(const at::Tensor& x, int64_t value) {
            require_vector(x);
            launch_fill(x.data_ptr<float>(), x.numel(), value);
            return x.sqrt();
        }

        TORCH_LIBRARY(sample, library) { library.def("root_of", root_of); }
        """,
    "test_operators.py": """
        import pytest
        import torch
        from torch.utils.cpp_extension import load

        load("sample", ["operators.cpp", "fill.cu"], is_python_module=False)
        root_of = torch.ops.sample.root_of

        def test_check():
            root_of(torch.ones(2, 2, device="cuda"), 4)

        def test_later_error():
            with pytest.raises(RuntimeError):
                root_of(torch.ones(2, 2, device="cuda"), 4)
            torch.ones(2, device="cuda").view(3)

        def test_device_assert():
            assert root_of(torch.ones(2, device="cuda"), 400)[0].item() == 20

        def test_nan():
            assert root_of(torch.ones(2, device="cuda"), -4)[0].item() == 2
        """,
}


def contents(folder):
    files = (each for each in folder.rglob("*") if not {".git", ".kbisect"} & set(each.parts))
    return {each: each.read_bytes() for each in files if each.is_file()}


def places(stack):
    return [(Path(each["file"]).name, each["line"]) for each in stack]


def line_in(project, name, text):
    return Path(name).name, project.line_of(name, text)


@pytest.fixture
def python(tmp_path):
    """Of an environment that may be written, and that sees this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    return tmp_path / "env/bin/python"


def test_header_is_patched_and_the_users_build_is_left_alone(project):
    project.write(FILES).shell(BUILD)
    unloaded = SETUP.replace("modules = [", 'modules = [CUDAExtension("flips.huge", ["csrc/huge.cu"]), ')
    project.write({"ops/setup.py": unloaded, "ops/csrc/huge.cu": "#error no test loads it\n"})
    before, report = contents(project.root), project.run("test_flips.py")
    assert answer(report) == FIXED
    assert "+++ b/ops/csrc/flip.cuh" in (project.root / report["fix"]["path"]).read_text()
    assert places(report["kernels"][0]["launch"]["stack"]) == [
        line_in(project, "ops/csrc/module.cu", "<<<"),
        line_in(project, "ops/src/flips/__init__.py", "flip_at"),
        line_in(project, "test_flips.py", "assert_close"),
    ]
    assert report["rebuilds"] == {"trials": 1, "other": 1, "device_code_only": 1}
    assert contents(project.root) == before


def test_string_of_load_inline_is_patched_with_the_toolkit_from_pip(project, tmp_path):
    wheel = Path(site.getsitepackages()[0], "nvidia/cu13")
    variables = {"TORCH_EXTENSIONS_DIR": str(tmp_path / "cache"), "CUDA_HOME": str(wheel)}
    report = project.write({"test_flips.py": INLINE}).run("test_flips.py", env=variables)
    assert answer(report) == FIXED
    assert report["kernels"][0]["line"] == project.line_of("test_flips.py", "__global__")
    assert places(report["kernels"][0]["launch"]["stack"])[0] == line_in(project, "test_flips.py", "<<<")
    assert project.added_lines(report) == ["__syncthreads();"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_library_that_the_linker_lacks_is_named(project):
    test = INLINE.replace("is_python_module", 'extra_ldflags=["-labsent"], is_python_module')
    done = project.write({"test_flips.py": test}).kbisect("run", "--device", "cpu", "test_flips.py")
    assert (done.returncode, "cannot find -labsent" in done.stderr) == (125, True)


def test_failures_in_cpp_are_placed_at_their_lines(project):
    cases = [f"test_operators.py::test_{each}" for each in ("check", "later_error", "device_assert", "nan")]
    check, later, device, nan = project.write(OPERATORS).run(*cases)["tests"]
    assert (check["failure"]["kind"], check["cause"]) == ("check", "host")
    assert check["failure"]["expression"] == 'TORCH_CHECK(x.dim() == 1, "x must be a vector")'
    assert places(check["failure"]["stack"]) == [
        line_in(project, "operators.cpp", "TORCH_CHECK"),
        line_in(project, "operators.cpp", "require_vector(x)"),
        line_in(project, "test_operators.py", "root_of(torch"),
    ]
    assert places(later["failure"]["stack"]) == [line_in(project, "test_operators.py", "view(3)")]
    assert answer(device)[2] == "fill"
    assert line_in(project, "fill.cu", "assert(") in places(device["hazards"])
    assert answer(nan) == ("diagnosed", "nan", "fill")
    assert f"aten::sqrt at operators.cpp:{project.line_of('operators.cpp', 'x.sqrt()')} " in nan["summary"]


def test_plugin_builds_an_extension_that_was_never_built(project):
    project.write({**FILES, "test_flips.py": TEST.replace("(x), x.flip(0)", "(x)[63], x[0]")})
    command = [sys.executable, "-m", "pytest", "-q", "--kbisect-device=cpu"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert "test_flip - kbisect: race in flip" in done.stdout, done.stdout + done.stderr
    assert "flip.cuh:" in done.stdout
    assert not list(project.root.rglob("*.so"))


@pytest.mark.parametrize("how", ["", pytest.param("-e", marks=pytest.mark.slow)])
def test_installed_extension_is_the_users_code(project, python, how):
    project.write({**FILES, "pytest.ini": ""})
    install = f"{python} -m pip install -q --no-build-isolation --no-index --no-deps {how} ./ops"
    project.shell(f"{WITHOUT_PTX} {install}")
    before = contents(python.parents[1] / "lib"), contents(project.root)
    report = project.run("--python", python, "test_flips.py")
    assert answer(report) == FIXED
    wrapper = report["kernels"][0]["launch"]["stack"][1]
    assert (project.root / wrapper["file"]) == project.root / "ops/src/flips/__init__.py"
    assert (contents(python.parents[1] / "lib"), contents(project.root)) == before


@pytest.mark.slow
def test_setup_is_not_run_for_a_test_that_loads_nothing_of_it(project):
    setup = "open('ran', 'w')\n" + SETUP
    test = "import torch\n\ndef test_sum():\n    assert torch.ones(2, device='cuda').sum() == 3\n"
    project.write({**FILES, "ops/setup.py": setup, "test_flips.py": test}).run("test_flips.py")
    assert not (project.root / "ops/ran").exists()


@pytest.mark.slow
def test_build_command_gives_its_variables_to_setup(project):
    setup = "import os\n" + SETUP.replace("=modules", "=modules if os.environ.get('KERNELS') else []")
    before = contents(project.write({**FILES, "ops/setup.py": setup}).root)
    report = project.run("--build", "KERNELS=1 pip install -e ops", "--apply", "test_flips.py")
    assert answer(report) == FIXED
    assert any("flips._C does not have the fix yet" in each for each in report["notes"])
    assert contents(project.root).keys() == before.keys()


@pytest.mark.slow
def test_library_of_a_script_is_rebuilt_only_by_that(project):
    include = subprocess.getoutput(
        f"{sys.executable} -c \"import sysconfig as s; print(s.get_path('include'))\""
    )
    flags = f"-shared -Xcompiler -fPIC -cudart shared -gencode arch=compute_80,code=compute_80 -I{include}"
    script = f"nvcc {flags} -lineinfo ops/csrc/module.cu -o ops/src/flips/_C.so\n"
    project.write({**FILES, "ops/setup.py": "", "build.sh": script}).shell("sh build.sh")
    report = project.run("test_flips.py")
    assert answer(report) == ("diagnosed", "race", "flip")
    assert "no way to rebuild _C.so. Give --build" in json.dumps(report["trials"])
    assert answer(project.run("--build", "sh build.sh", "test_flips.py")) == FIXED


@pytest.mark.slow
def test_build_does_not_count_towards_the_timeout(project):
    project.write(
        {**FILES, "ops/csrc/flip.cuh": MENDED, "ops/setup.py": "import time\ntime.sleep(30)\n" + SETUP}
    )
    assert project.run("--timeout", "30", "test_flips.py")["verdict"] == "passed"


@pytest.mark.slow
def test_kill_in_a_trial_leaves_all_as_it_was(project):
    project.write(FILES).shell(BUILD)
    before, header = contents(project.root), project.root / "ops/csrc/flip.cuh"
    with subprocess.Popen([*KBISECT, "run", "--device", "cpu", "test_flips.py"], cwd=project.root) as running:
        wait_until(lambda: "__syncthreads" in header.read_text())
        running.kill()
    wait_until(lambda: not any(project.root.glob(".kbisect/journal*")))
    assert contents(project.root) == before


@pytest.mark.slow
def test_validate(project):
    project.write(FILES)
    branch(project, "good", {"ops/csrc/flip.cuh": MENDED})
    done = project.kbisect("validate", "--json", "--device", "cpu", "good", "test_flips.py")
    assert json.loads(done.stdout)["result"] == "fixes"


@pytest.mark.slow
def test_bisect(project):
    good = head(project.write({**FILES, "ops/csrc/flip.cuh": MENDED}))
    versions = ["#error broken\n", MENDED + "// One.\n", KERNEL, KERNEL + "// Two.\n"]
    commits = [commit(project, {"ops/csrc/flip.cuh": text}) for text in versions]
    done = project.kbisect("bisect", "--device", "cpu", "test_flips.py", "--good", good, "--bad", "HEAD")
    assert json.loads((project.root / ".kbisect/0001/report.json").read_text())["commit"] == commits[2]
    assert "-    __syncthreads();" in done.stdout


@pytest.mark.slow
def test_call_chain_goes_through_a_backward_in_cpp(project):
    source = """
        #include <torch/csrc/autograd/custom_function.h>
        #include <torch/library.h>
        using namespace torch::autograd;

        extern "C" void flip_at(float* x);

        struct Flip : Function<Flip> {
            static at::Tensor forward(AutogradContext*, const at::Tensor& x) { return x.flip(0); }
            static variable_list backward(AutogradContext*, variable_list gradients) {
                at::Tensor result = gradients[0].clone();
                flip_at(result.data_ptr<float>());
                return {result};
            }
        };

        TORCH_LIBRARY(sample, library) {
            library.def("flip", [](const at::Tensor& x) { return Flip::apply(x); });
        }
        """
    test = """
        import torch
        from torch.utils.cpp_extension import load

        def test_gradient():
            load("sample", ["flip.cu", "function.cpp"], is_python_module=False)
            x = torch.arange(64.0, device="cuda", requires_grad=True)
            torch.ops.sample.flip(x).backward(x.detach())
            torch.testing.assert_close(x.grad, x.detach().flip(0))
        """
    project.write({"flip.cu": KERNEL + LAUNCHER, "function.cpp": source, "test_gradient.py": test})
    report = project.run("test_gradient.py")
    assert answer(report) == FIXED
    assert places(report["kernels"][0]["launch"]["stack"]) == [
        line_in(project, "flip.cu", "<<<"),
        line_in(project, "function.cpp", "flip_at(result"),
        line_in(project, "test_gradient.py", "backward"),
    ]


@pytest.mark.parametrize(
    ("command", "settings", "options"),
    [
        ("cd ops && A=1 python3 setup.py build_ext --inplace --cuda_ext", ("A=1",), ("--cuda_ext",)),
        ("python -m pip install --config-settings '--build-option=--fast' -e 'ops[test]'", (), ("--fast",)),
        ("uv pip install --no-build-isolation ./ops", (), ()),
    ],
)
def test_setuptools_commands_are_known(tmp_path, command, settings, options):
    (folder := tmp_path / "ops").mkdir()
    (folder / "setup.py").touch()
    assert setups_run_by(command, tmp_path) == [Setup(folder, settings, options)]
    assert setups_run_by(f"make && {command}", tmp_path) == []


def test_library_is_known_by_its_folders():
    modules = ["one._C", "two._C", "other"]
    assert module_among(modules, "_C", Path("/project/src/two/_C.abi3.so")) == "two._C"
    assert module_among(modules, "_D", Path("/project/src/two/_D.so")) is None
    assert module_among(modules, "_C", None) is None


def test_line_marks_keep_columns_and_continued_lines():
    text = "#define TWICE(x) \\\n  (x + x)\n__global__ void twice(int* x) {\n  *x = TWICE(*x);\n}"
    python = 'def make():\n    return dedent(r"""\n' + textwrap.indent(text, "    ") + '\n    """)\n'
    marked = with_line_marks("#include <cuda.h>\n" + text, [("/a b/k.py", python.encode())]).split("\n")
    assert marked[2:5] == ['#line 3 "/a b/k.py"', "    #define TWICE(x) \\", "  (x + x)"]
    assert marked[5:] == python.split("\n")[4:7]
