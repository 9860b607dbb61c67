"""Real Triton on the CPU device: the patches of its rules, and `validate` and `bisect`."""

import json

import pytest
from support import TESTS, answer
from triton_samples import HEAD, SAMPLES, WAIT

QUICK = ("histogram", "scalar that every thread needs")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[] if each in QUICK else [pytest.mark.slow]) for each in SAMPLES]
)
def test_race_is_mended_only_as_its_author_meant(project, name):
    sample = SAMPLES[name]
    report = project.write(sample.files).run("test_work.py")
    assert answer(report) == ("fixed" if sample.added else "diagnosed", "race", "work")
    assert (report["fix"] and project.added_lines(report)) == sample.added
    assert all(each["patch"].startswith("triton-") for each in report["trials"])


def test_example_needs_two_barriers(project):
    report = project.copy(TESTS.parent / "examples/running-sums").run("test_running_sums.py")
    assert (report["verdict"], project.added_lines(report)) == ("fixed", [WAIT, WAIT])


SAMPLE = SAMPLES["helper in a persistent loop"]
STORE = "    tl.store(scratch + at, values)\n"
HALF, SOUND = (
    HEAD + SAMPLE.kernel.replace(STORE, each)
    for each in (f"{STORE}    {WAIT}\n", f"    {WAIT}\n{STORE}    {WAIT}\n")
)


@pytest.mark.slow
def test_validate_finds_what_a_change_to_a_helper_leaves(project):
    project.write(SAMPLE.files)
    (project.root / "kernels.py").write_text(HALF)
    project.shell("git diff > ../half.diff && git checkout -q .")
    done = project.kbisect("validate", "--json", "../half.diff", "test_work.py")
    report = json.loads(done.stdout)
    assert (done.returncode, project.added_lines(report), project.changes()) == (1, [WAIT], "")


@pytest.mark.slow
def test_bisect_names_the_hunk_in_the_helper(project):
    project.write({**SAMPLE.files, "kernels.py": SOUND}).shell("git tag good")
    project.write({"kernels.py": f"# Rows, flipped.\n{SOUND}"})
    project.write({"kernels.py": f"# Rows, flipped in place.\n{HEAD}{SAMPLE.kernel}"})
    culprit = project.shell("git rev-parse HEAD").strip()
    project.write({"notes.py": "DONE = True\n"})
    done = project.kbisect("bisect", "--json", "--good", "good", "test_work.py")
    assert culprit in done.stdout
