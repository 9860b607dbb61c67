"""Exit status 0 is overruled only by a framework's record, or by a verdict line."""

import pytest

from kbisect.harness.criteria import matches
from kbisect.harness.frameworks import framework_of
from kbisect.harness.log import KEPT_BYTES, collecting
from kbisect.harness.output import declares_failure, first_complaint


@pytest.mark.parametrize(
    ("faulty", "sound"),
    [
        ("L2 error at t=1.0: 3e-02\nFAILED", "L2 error at t=1.0: 3e-16\nPASSED"),
        ("FAIL: max error at 7 is 0.3", "Error at step 10: 1e-7"),
        ("Test 0 FAILED", "12 tests, 0 FAILED"),
        ("FAIL: 0 != 63", "PASSED: 4, FAILED: 0"),
        ("1 FAILED, 3 PASSED", "PASSED 4 FAILED 0"),
        ("3 tests failed, 0 errors", "0 of 3 tests failed"),
        ("zero copy FAILED", "no tests FAILED"),
        ("Result = FAIL", "name  error  PASS/FAIL"),
        ("FAILURE in row 3", "FAILURE THRESHOLD = 1e-3"),
        ("scan FAILED\nsort PASSED", "FAIL injection ... PASSED"),
        ("Mismatch at 3: 1 vs 2", "largest mismatch at 3: 1e-9"),
        ("MISMATCH: 3", "MISMATCH count: 0"),
        ("Results differ!", "results differ by 1e-9"),
        ("Arrays do not match!", "Arrays match."),
        ("Verification failed", "convergence check failed, refining\nPASSED"),
        ("allocation FAILED", "allocation FAILED, retrying with half"),
        ("not ok 2 - scan", "not ok 2 - scan # TODO later"),
        ("scan ... failed", "steps that failed to converge are halved"),
        ("*** 1 failure is detected in the test module", "*** No errors detected"),
    ],
)
def test_verdict_is_told_from_a_measurement(faulty, sound):
    assert (declares_failure(faulty + "\n"), declares_failure(sound + "\n")) == (True, False)


def test_first_complaint_is_no_measurement():
    assert first_complaint("L2 error at t=1.0: 0.3\nrow 0: got 7, want 63\nrow 1: wrong\n").startswith(
        "row 0"
    )


_CATCH = "a is a Catch v2.13 host\na.cc:3: FAILED:\n  CHECK( a )\n\ntest cases: 2 | {}\n"
_DOCTEST = "[doctest] run\na.cc:3: ERROR: CHECK( a ) is NOT correct!\n\n[doctest] Status: {}!\n"
_GTEST = "[==========] Running\n{}[  PASSED  ] 1 test.\n{}"


@pytest.mark.parametrize(
    ("faulty", "sound"),
    [
        (_CATCH.format("1 failed | 1 failed as expected"), _CATCH.format("1 passed | 1 failed as expected")),
        (_DOCTEST.format("FAILURE"), _DOCTEST.format("SUCCESS")),
        (
            _GTEST.format("", "[  FAILED  ] 1 test, listed below:\n"),
            _GTEST.format("link: Failure\nFAIL\n", ""),
        ),
        ("[==========] Running\na.cc:3: Failure\nno\n", "[==========] Running\n"),
    ],
)
def test_closing_record_of_a_framework_decides(faulty, sound):
    assert [framework_of(each).records_failure(each) for each in (faulty, sound)] == [True, False]


def test_line_that_ctest_looks_for_is_kept_from_a_huge_output():
    filler = b"." * 99 + b"\n"
    with collecting(["drift [0-9]+"]) as log:
        log.path.write_bytes((filler * (KEPT_BYTES // 50)).join([b"", b"drift 7\nskew 7\n", b""]))
        text = log.read().text
    assert (matches(["drift [0-9]+"], text), matches(["skew"], text)) == (True, False)
