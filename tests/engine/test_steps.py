from pathlib import Path

import pytest

from kbisect.engine.steps import files_of, only
from kbisect.model import Candidate, Step

FILE = Path("k.cu")


@pytest.mark.parametrize(
    ("texts", "alone"),
    [
        (("a z", "a warp z", "a warp block z"), "a block z"),
        (("a z", "a warp z", "a block warp z"), "a block z"),
        (("a b z", "A b z", "A B z"), "a B z"),
        (("a z", "a warp z", "a WARP z"), None),
    ],
)
def test_second_step_stands_alone_unless_it_edits_what_the_first_wrote(texts, alone):
    def lines(text):
        return {FILE: text.replace(" ", "\n").encode() + b"\n"}

    steps = tuple(
        Step(Candidate("rule", lines(new)), lines(old), (), None) for old, new in (texts[:2], texts[1:])
    )
    kept = only(steps, [1])
    assert (kept and files_of(kept)) == (alone and lines(alone))
