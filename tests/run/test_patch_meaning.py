"""Patches for real programs keep their meaning, and a search that goes wrong leaves the diagnosis."""

import json

import pytest
from samples import ASSERTS, RACY, one_file
from support import answer, check_schema

pytestmark = pytest.mark.end_to_end

VOTE = """
__global__ void work(const int* in, int* out) {
  const bool present = in[threadIdx.x] % 4 != 3;
  unsigned members = __ballot_sync(0xffffffffu, present);
  int all = __all_sync(members, present);
  if (threadIdx.x == 0) *out = all;
}"""
WIDENS = """
from kbisect.rules import Edit
COST = 1
def propose(problem):
    source = problem.statements[0].source
    start = source.data.index(b"members, present")
    yield [Edit(source, start, start + len("members"), "0xffffffffu")]
"""
BUTTERFLY = """
#define STEP(k) s[t] = sum = sum + s[t ^ (k)];
#define TAIL STEP(16) STEP(8) STEP(4) STEP(2) STEP(1)
__global__ void work(const int* in, int* out) {
  __shared__ volatile int s[64];
  int t = threadIdx.x, sum = s[t] = in[t];
  __syncthreads();
#if __CUDA_ARCH__ >= 700
  TAIL
#else
  sum = 0;
#endif
  out[t] = sum;
}"""
SUMS = "assert(host[9] == 496 && host[40] == 496 + 32 * 32);"


@pytest.mark.parametrize(
    ("end", "words"),
    [('printf("all: %d\\n", host[0]);', "“all: 1” becomes “all: 0”"), ("", "what work writes")],
)
def test_rule_that_widens_a_vote_is_refused_and_the_members_vote_alone(project, end, words):
    files = {"app_test.cu": one_file(VOTE, "work<<<1, 32>>>(in, out);", end), "patches/widen.py": WIDENS}
    report = project.with_make(files).run("app_test")
    assert [(each["patch"], each["outcome"]) for each in report["trials"]] == [
        ("widen", "broke"),
        ("correct-mask", "fixed"),
    ]
    assert words in report["trials"][0]["detail"]


def test_tail_from_one_macro_line_is_mended_though_another_rule_raises(project):
    rule = "import kbisect.rules\nCOST = 1\ndef propose(problem): return [][0]\n"
    files = {"app_test.cu": one_file(BUTTERFLY, "work<<<1, 64>>>(in, out);", SUMS), "patches/mine.py": rule}
    report = project.with_make(files).run("app_test")
    assert answer(report) == ("fixed", "race", "work")
    assert [each for each in report["notes"] if "mine.py" in each and "IndexError" in each]
    assert not [each for each in report["notes"] if "had not ended" in each]


def test_interrupted_search_leaves_the_diagnosis_and_its_trials(project):
    rule = """
        import os
        import kbisect.rules
        COST = 1
        def propose(problem):
            yield problem.statements[0].insert_before([";"])
        open(".kbisect-pid", "w").write(str(os.getpid()))
    """
    files = {"lib.cu": RACY, "app_test.cc": ASSERTS, "patches/mine.py": rule}
    # The project's own build first sees a patch when the search has found one.
    build = "if grep -q syncthreads lib.cu; then kill -INT $(cat .kbisect-pid); sleep 60; fi; make"
    done = project.with_make(files).kbisect("run", "--device", "cpu", "--build", build, "app_test")
    assert (done.returncode, project.changes()) == (130, ""), done.stderr
    assert done.stderr.index("race: Threads of reverse") < done.stderr.index("mine on reverse")
    check_schema(report := json.loads((project.root / ".kbisect/0001/report.json").read_text()), "run")
    assert (answer(report), report["trials"][0]["patch"]) == (("diagnosed", "race", "reverse"), "mine")
    assert [each for each in report["notes"] if "had not ended" in each]
    assert "__syncthreads" in (project.root / ".kbisect/0001/partial-app_test.diff").read_text()
