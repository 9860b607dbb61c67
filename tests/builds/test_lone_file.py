"""One .cu file with no build."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from racy_project import assert_exec_has_lines, assert_fixed, assert_other_commands_work
from samples import ASSERTS, RACY, SOUND
from support import KBISECT

from kbisect.code.binary import read_elf
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.workspace.builds.lone_file import build_lone_file

pytestmark = pytest.mark.end_to_end

WHOLE = RACY + ASSERTS


def built(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return build_lone_file(folder / "bug.cu", folder, 300)


def architectures(build):
    return {str(each) for module in read_elf(build.program).modules for each in module if not each.is_ptx}


def test_file_elsewhere_and_outside_git_is_mended_and_leaves_nothing(tmp_path):
    (folder := tmp_path / "my downloads").mkdir()
    (here := tmp_path / "here").mkdir()
    (folder / "the kernel.cuh").write_text(RACY)
    (folder / "a bug.cu").write_text('#include "the kernel.cuh"\n' + ASSERTS)
    command = [*KBISECT, "run", "--device", "cpu", "--json", "--apply", "../my downloads/a bug.cu"]
    assert_fixed(json.loads(subprocess.run(command, cwd=here, stdout=subprocess.PIPE).stdout))
    assert (folder / "the kernel.cuh").read_text() == SOUND
    assert sorted(os.listdir(folder)) == [".kbisect", "a bug.cu", "the kernel.cuh"]
    assert subprocess.run([*KBISECT, "run", "--device", "cpu", "--test-only"], cwd=folder).returncode == 0


def test_flags_come_from_a_comment_and_from_the_compilers_complaints(tmp_path):
    text = """// Build with: nvcc -arch=sm_60 -G -run -D SIZE=4 bug.cu -o elsewhere && ./elsewhere
        #include <cuda.h>
        #include "helper.h"
        __global__ void kernel(int* out) { *out = twice(SIZE); }
        int main() { return cuInit(0); }
    """
    helper = {
        "common/helper.h": "__device__ int twice(int);",
        "common/helper.cu": "__device__ int twice(int x) { return 2 * x; }",
    }
    build = built(tmp_path, {"bug.cu": text, **helper})
    assert {"-DSIZE=4", "-rdc=true", f"-I{tmp_path}/common"} <= set(build.steps[0].words)
    assert not {"-G", "-run", "elsewhere", "-arch=sm_60"} & set(build.steps[0].words)
    assert b"libcuda.so.1" in build.program.read_bytes()


@pytest.mark.parametrize(
    ("statement", "architecture"),
    [('asm("fence.acq_rel.cluster;");', "sm_90"), ('asm("wgmma.fence.sync.aligned;");', "sm_90a")],
)
def test_architecture_is_raised_as_far_as_it_needs(tmp_path, statement, architecture):
    build = built(
        tmp_path,
        {"bug.cu": f"// nvcc -arch=sm_80 bug.cu\n__global__ void k() {{ {statement} }}\nint main() {{}}"},
    )
    assert architecture in architectures(build)


def test_sm_90a_in_a_comment_is_not_compiled_for_plain_sm_90_too(tmp_path):
    kernel = '__global__ void k() { asm("wgmma.fence.sync.aligned;"); }'
    text = f"// nvcc -arch=sm_90a bug.cu\n{kernel}\nint main() {{}}"
    assert "sm_90a" in architectures(built(tmp_path, {"bug.cu": text}))


def test_error_is_that_of_the_first_attempt(tmp_path):
    with pytest.raises(DoesNotCompile, match=r'(?s)bug\.cu does not build by itself.*"SIZE" is undefined'):
        built(tmp_path, {"bug.cu": "int main() { return SIZE; }"})


def test_name_that_nvcc_would_hand_to_a_shell_is_refused(tmp_path):
    (file := tmp_path / "a$(touch ran).cu").write_text("int main() {}")
    with pytest.raises(CannotJudge, match="would let a shell read"):
        build_lone_file(file, tmp_path, 300)
    assert not (tmp_path / "ran").exists()


def test_file_that_the_project_builds_gets_the_projects_flags(project):
    rules = b"all: bin\nbin: check.cu\n\tnvcc -DSTATUS=1 $^ -o $@\n"
    project.write({"check.cu": "int main() { return STATUS; }", "Makefile": rules})
    done = project.kbisect("run", "--device", "cpu", "--test-only", "check.cu")
    assert (done.returncode, done.stdout) == (1, "bin: failed on the CPU device\n")


@pytest.mark.slow
def test_library_of_a_toolkit_from_pip(tmp_path, monkeypatch):
    import nvidia

    toolkit = next(Path(each, "cu13") for each in nvidia.__path__)
    monkeypatch.setenv("PATH", str(toolkit / "bin"), prepend=":")
    text = "#include <cublas_v2.h>\nint main() { cublasHandle_t handle; return cublasCreate(&handle); }"
    (tmp_path / "bug.cu").write_text(text)
    assert subprocess.run([*KBISECT, "exec", "bug.cu"], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_every_command(project):
    project.write({"lib.cu": WHOLE})
    assert_exec_has_lines(project, "lib.cu")
    assert_fixed(project.run("lib.cu"))
    assert_other_commands_work(project, "lib.cu", racy=WHOLE)
    assert project.shell("git status --short --ignored") == "!! .kbisect/\n"
