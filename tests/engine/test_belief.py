import pytest
from bisection import by_kbisect

from kbisect.engine.belief import Evidence, search


@pytest.mark.slow
def test_flaky_test_over_256_commits_is_bisected_right():
    for patience in (1, 10):
        assert sum(by_kbisect(seed, 0.99, patience)[0] for seed in range(200)) >= 190


def steady(culprit, skipped=()):
    versions, visited = [*(Evidence() for _ in range(64)), Evidence(failures=5)], []

    def run(place):
        visited.append(place)
        versions[place].why_skipped = "it does not build" if place in skipped else None
        versions[place].failures += place >= culprit and place not in skipped
        versions[place].passes += place < culprit and place not in skipped

    return search(lambda: versions, run, 0.99, lambda: 10), set(visited)


def test_steady_test_takes_the_builds_of_a_binary_search():
    for culprit in range(1, 65):
        answer, visited = steady(culprit)
        assert list(answer.places) == [culprit]
        assert len(visited) <= 7


def test_long_stretch_that_does_not_build_is_not_walked_through():
    answer, visited = steady(55, skipped=range(10, 50))
    assert list(answer.places) == [55]
    assert len(visited) <= 14
