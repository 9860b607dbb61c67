import os

import pytest
from fuzzing import watchdog
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

LONGER = int(os.environ.get("FUZZ_EFFORT", "6"))


@pytest.fixture(params=[pytest.param(1, id="brief"), pytest.param(LONGER, id="long", marks=pytest.mark.slow)])
def fuzz(request):
    """A decorator that checks a property there and then, on the same examples in every run."""

    def on(examples, *strategies):
        def check(holds):
            @settings(
                max_examples=examples * request.param,
                derandomize=True,
                deadline=None,
                database=None,
                suppress_health_check=list(HealthCheck),
            )
            @given(st.tuples(*strategies))
            def watched(arguments):
                with watchdog():
                    holds(*arguments)

            watched()

        return check

    return on
