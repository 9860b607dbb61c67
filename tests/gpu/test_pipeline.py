"""`--device gpu` from end to end, with the CPU device standing in as opaque hardware."""

import json
import os
import sys

import pytest
from flaky import FLAKY, SOUND, SWAP, check, program
from samples import ASSERTS, WRONG, one_file
from support import answer

OFF_THE_CARD = 'std::string(getenv("KBISECT_RUN")) != getenv("STAND_IN_RUN")'
FIXED = ("fixed", "race", "exchange")


def run(project, stand_in, text, *options, files=None):
    project.with_make({"app_test.cu": text, **(files or {})})
    return project.run(*options, "app_test", device="gpu", env=stand_in)


def test_gpu_alone_finds_the_fix_of_a_flaky_test(project, stand_in):
    useless = (
        "--- app_test.cu\n+++ app_test.cu\n@@ -9 +9,2 @@\n   __shared__ int box[32];\n+  __syncwarp();\n"
    )
    report = run(project, stand_in, FLAKY, "--no-screen", files={"patches/useless.diff": useless})
    assert answer(report) == FIXED
    assert [(each["outcome"], each["device"]) for each in report["trials"]] == [
        ("no-change", "gpu"),
        ("fixed", "gpu"),
    ]
    before, after = report["runs"]["before"], report["runs"]["after"]
    assert 0 < before["failed"] < before["runs"]
    assert after["failed"] == 0 and after["runs"] >= 20
    assert (report["runs"]["confidence"], report["fix"]["confirmed_on"]) == (0.99, ["gpu"])
    assert report["failure"]["line"] == project.line_of("app_test.cu", "assert(got")
    kernel = report["kernels"][0]
    assert (kernel["line"], kernel["launch"]["block"]) == (
        project.line_of("app_test.cu", "void exchange"),
        [32, 1, 1],
    )
    assert kernel["launch"]["stack"][-1]["function"] == "main"
    assert kernel["evidence"][0].startswith("source: ")
    assert project.added_lines(report) == ["__syncthreads();"]


def test_cpu_device_screens_and_the_gpu_confirms(project, stand_in):
    done = project.with_make({"app_test.cu": FLAKY}).kbisect("run", "app_test", env=stand_in)
    report = json.loads((project.root / ".kbisect/0001/report.json").read_text())
    assert answer(report) == FIXED
    assert [each["device"] for each in report["trials"]] == ["cpu", "gpu"]
    assert (report["device"], report["fix"]["confirmed_on"]) == ("gpu", ["cpu", "gpu"])
    assert report["kernels"][0]["evidence"][0].startswith("CPU device: thread ")
    assert report["rebuilds"]["trials"] == 1
    before, after = report["runs"]["before"], report["runs"]["after"]
    assert f"failed {before['failed']} of {before['runs']} before, 0 of {after['runs']} after" in done.stdout


@pytest.mark.parametrize("stand_in", ["ascending"], indirect=True)
@pytest.mark.slow
def test_patches_pile_up_and_are_trimmed(project, stand_in):
    kernels = "".join(SWAP.format(name=name) for name in ("decoy", "exchange", "later"))
    kernels += SWAP.format(name="again").replace("31 - ", "15 ^ ")
    both = "exchange<<<1, 32>>>(data); again<<<1, 32>>>(data);"
    main = (
        f"  first_after([](int* data) {{ decoy<<<1, 32>>>(data); }});\n  int got = first_after([](int* "
        f"data) {{ {both} }});\n  assert(got == 26);\n"
    )
    report = run(project, stand_in, program(kernels, main + check("later", "last")), "--no-screen")
    assert report["verdict"] == "fixed"
    assert {each["name"] for each in report["kernels"]} == {"exchange", "again", "later"}
    assert [each["expression"] for each in report["later_failures"]] == ["assert(last == 41)"]
    assert len(project.added_lines(report)) == 3


@pytest.mark.slow
def test_gpu_finishes_what_the_cpu_device_cannot_run(project, stand_in):
    only_a_card_can = f"  cudaGraph_t graph;\n  if ({OFF_THE_CARD}) cudaGraphCreate(&graph, 0);\n"
    text = program("#include <string>\n" + SWAP.format(name="exchange"), only_a_card_can + check("exchange"))
    report = run(project, stand_in, text)
    assert answer(report) == FIXED
    assert report["fix"]["confirmed_on"] == ["gpu"]
    assert any("cudaGraphCreate" in note for note in report["notes"])


@pytest.mark.slow
def test_patch_that_the_gpu_contradicts_is_no_fix(project, stand_in):
    on_the_card = f"  assert({OFF_THE_CARD});\n"
    report = run(
        project,
        stand_in,
        program("#include <string>\n" + SWAP.format(name="exchange"), check("exchange") + on_the_card),
    )
    assert report["fix"] is None
    assert [each["outcome"] for each in report["trials"]] == ["fixed", "no-change"]
    assert not list(project.root.glob(".kbisect/*/fix.diff"))


@pytest.mark.slow
def test_too_rare_a_failure_proves_no_fix(project, stand_in):
    once = '  if (!fopen("ran", "r")) { fopen("ran", "w"); return 1; }\n'
    launch = "  first_after([](int* data) { exchange<<<1, 32>>>(data); });\n"
    report = run(
        project, stand_in, program(SWAP.format(name="exchange"), launch + once), "--no-screen", "--runs", "3"
    )
    assert (report["verdict"], report["fix"]) == ("undiagnosed", None)
    assert report["runs"]["before"] == {"failed": 1, "runs": 15}
    assert report["runs"]["confidence"] is None
    assert report["trials"][-1]["outcome"] == "inconclusive"
    assert any("too thin" in note for note in report["notes"])


def test_sound_test_passes_and_says_what_that_is_worth(project, stand_in):
    report = run(project, stand_in, SOUND)
    assert (report["verdict"], report["runs"]["before"]) == ("passed", {"failed": 0, "runs": 20})
    assert "21%" in report["notes"][0]


@pytest.mark.parametrize("stand_in", ["descending"], indirect=True)
@pytest.mark.slow
def test_race_that_this_card_does_not_show_is_latent(project, stand_in):
    report = run(project, stand_in, FLAKY)
    assert answer(report) == ("latent", "race", "exchange")
    assert report["fix"]["confirmed_on"] == ["cpu"]


@pytest.mark.parametrize(
    ("option", "wanted"),
    [("--screen", ("diagnosed", "logic", "reverse")), ("--no-screen", ("undiagnosed", "unknown", None))],
)
def test_wrong_answer_gets_no_patch(project, stand_in, option, wanted):
    project.with_make({"lib.cu": WRONG, "app_test.cc": ASSERTS})
    report = project.run(option, "app_test", device="gpu", env=stand_in)
    assert (answer(report), report["trials"]) == (wanted, [])


@pytest.mark.parametrize("stand_in", ["deferred"], indirect=True)
def test_failure_that_blocking_hides_is_a_finding(project, stand_in):
    text = one_file(
        "__global__ void fill(int* out) { out[threadIdx.x] = 7; }",
        "cudaDeviceSynchronize(); cudaStream_t side; cudaStreamCreateWithFlags(&side, "
        "cudaStreamNonBlocking); fill<<<1, n, 0, "
        "side>>>(out);",
        "assert(host[0] == 7);",
    )
    report = run(project, stand_in, text, "--no-screen")
    assert (report["verdict"], report["cause"]) == ("diagnosed", "stream")
    assert report["failure"]["expression"] == "assert(host[0] == 7)"
    assert "With CUDA_LAUNCH_BLOCKING=1 it failed in 0 of 20 runs." in report["notes"]


@pytest.mark.parametrize(
    ("body", "block", "cause"),
    [("out[0] = 7;", 2048, "launch"), ("*(int*)8 = 7;", 1, "memory"), ("assert(!out);", 1, "logic")],
)
def test_error_of_a_launch_names_its_kernel(project, stand_in, body, block, cause):
    kernels = f"__global__ void faulty(int* out) {{ {body} }}\n__global__ void innocent() {{}}"
    text = one_file(kernels, f"faulty<<<1, {block}>>>(out); innocent<<<1, 1>>>();", "assert(host[0] == 7);")
    report = run(project, stand_in, text, "--no-screen")
    assert answer(report) == ("diagnosed", cause, "faulty")
    assert report["hazards"][0]["seen_by"] == "gpu"


@pytest.mark.slow
def test_suite_shares_one_patch(project, stand_in):
    rules = "%_test: %_test.cu\n\tnvcc -arch=sm_80 $< -o $@\n"
    other = program(SWAP.format(name="other"), check("other"))
    project.write(
        {
            "a_test.cu": FLAKY,
            "b_test.cu": other,
            "c_test.cu": SOUND.replace("exchange", "sound"),
            "Makefile": rules.encode(),
        }
    )
    report = project.run("--no-screen", "a_test", "b_test", "c_test", device="gpu", env=stand_in)
    assert [answer(each) for each in report["tests"]] == [
        FIXED,
        ("fixed", "race", "other"),
        ("passed", None, None),
    ]
    assert project.added_lines(report) == ["__syncthreads();"] * 2


@pytest.mark.slow
def test_sanitizers_warning_aims_a_patch_that_the_source_does_not(project, stand_in, tmp_path):
    """The mock reports the race for as long as the source has no barrier."""
    hidden = SWAP.format(name="exchange").replace("__shared__ int box[32];", "int* box = shared_box();")
    helper = "__device__ int* shared_box() {\n  __shared__ int cells[32];\n  return cells;\n}\n"
    project.with_make({"app_test.cu": program(helper + hidden, check("exchange"))})
    source, line = project.root / "app_test.cu", project.line_of("app_test.cu", "box[threadIdx.x] =")
    race = (
        f"========= Warning: Race reported between Write access at exchange(int *)+0x70 in {source}:{line}\n"
        f"=========     and Read access at exchange(int *)+0x90 in {source}:{line + 1} [8 "
        "hazards]\n=========\n"
    )
    (mock := tmp_path / "compute-sanitizer").write_text(
        f"#!{sys.executable}\nimport sys\n"
        "options = dict(word.split('=', 1) for word in sys.argv if word.startswith('--'))\n"
        f"is_racy = options['--tool'] == 'racecheck' and '__sync' not in open({str(source)!r}).read()\n"
        f"text = {race!r} * is_racy + '========= ERROR SUMMARY: 0 errors'\n"
        "open(options['--log-file'], 'w').write('' if options['--tool'] == 'initcheck' else text)\n"
    )
    mock.chmod(0o755)
    assert "No unsafe pattern" in project.kbisect("scan").stdout
    report = project.run(
        "--no-screen", "app_test", device="gpu", env={**stand_in, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )
    assert answer(report) == FIXED
    assert report["kernels"][0]["evidence"][0].startswith("compute-sanitizer: a write at app_test.cu")
    assert "compute-sanitizer left the test unchecked (initcheck): it did not finish" in report["notes"]
