import json

import pytest
from support import TESTS


def scan(project, *arguments):
    done = project.kbisect("scan", "--json", *arguments)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["patterns"])
    return report


def test_cases_are_flagged_exactly_where_their_synchronisation_is_wrong(project):
    found = {(each["kernel"], each["patch"]) for each in scan(project, TESTS / "cases")["patterns"]}
    assert found == {
        ("power_sums", "barrier-before-reuse"),
        ("smooth_signal", "barrier-after-write"),
        ("frame_power", "barrier-after-write"),
        ("transpose_pixels", "barrier-after-write"),
        ("normalize_rows", "move-barrier-out-of-branch"),
        ("scan_chunks", "split-update"),
        ("quad_form", "syncwarp-reduction-tail"),
        ("abs_sum", "syncwarp-reduction-tail"),
        ("row_sums", "syncwarp-reduction-tail"),
        ("foldLastWarp", "syncwarp-reduction-tail"),
        ("kernel", "barrier-after-write"),
    }


def test_fix_is_written_but_not_applied_and_mends_the_example(project):
    project.copy(TESTS.parent / "examples" / "sparse-matrix")
    report = scan(project, "--fix")
    assert [each["tested"] for each in report["patterns"]] == [False, False]
    assert project.changes() == ""
    project.shell(f"git apply {report['fix']['path']}")
    assert scan(project)["patterns"] == []
    assert project.run("cu-sparse-matrix-test")["verdict"] == "passed"


def test_fix_follows_the_files_layout(project):
    lines = [
        "__global__ void k(float* out)",
        "{",
        "\t__shared__ float s[64];",
        "\tint t = threadIdx.x;",
        "\tif (t < 32)",
        "\t{",
        "\t\tfor (int k = 32; k; k /= 2)",
    ]
    tail = ["\t}", "}", ""]
    project.write({"k.cu": "\r\n".join([*lines, "\t\t\ts[t] += s[t + k];", *tail]).encode()})
    project.shell(f"git apply {scan(project, '--fix')['fix']['path']}")
    mended = ["\t\t{", "\t\t\tif (t < k) s[t] += s[t + k];", "\t\t\t__syncwarp();", "\t\t}"]
    assert (project.root / "k.cu").read_bytes().decode().split("\r\n") == [*lines, *mended, *tail]


@pytest.mark.parametrize(
    ("data", "words"), [("__device__ int x;\n".encode("utf-16"), "UTF-8"), (b"// a\rint x;\r", "CR")]
)
def test_unreadable_source_is_refused_and_not_called_safe(project, data, words):
    done = project.write({"k.cu": data}).kbisect("scan")
    assert done.returncode == 2
    assert words in done.stderr
