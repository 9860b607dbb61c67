"""Simulates bisections of a flaky test, by kbisect's search and as `git bisect run` would make them."""

import random
from itertools import groupby
from statistics import mean

from kbisect.engine.belief import Evidence, search

COMMITS, RATE, TRIALS = 256, 0.3, 1000


def by_kbisect(seed, confidence, patience):
    """Whether it was right, its runs and its builds. The ends count."""
    generator = random.Random(seed)
    culprit, versions, visits = generator.randint(1, COMMITS), [Evidence() for _ in range(COMMITS + 1)], []

    def run(place):
        fails = place >= culprit and generator.random() < RATE
        versions[place].failures += fails
        versions[place].passes += not fails
        visits.append(place)

    while not versions[-1].failures or len(visits) < 5:
        run(COMMITS)
    run(0), run(0)
    answer = search(lambda: versions, run, confidence, lambda: patience)
    return answer.places[0] == culprit, len(visits), len(list(groupby(visits)))


def by_git(seed, repeats):
    """Each step stops at its first failure. The ends are taken on trust."""
    generator = random.Random(seed)
    culprit, good, bad, runs = generator.randint(1, COMMITS), 0, COMMITS, 0
    while bad - good > 1:
        middle = (good + bad) // 2
        tries = (count for count in range(1, repeats + 1) if middle >= culprit and generator.random() < RATE)
        failed_at = next(tries, None)
        runs += failed_at or repeats
        good, bad = (good, middle) if failed_at else (middle, bad)
    return bad == culprit, runs, COMMITS.bit_length() - 1


def averages(method, *settings):
    return [mean(column) for column in zip(*(method(seed, *settings) for seed in range(TRIALS)), strict=True)]


def main():
    print(f"{COMMITS} commits, failure rate {RATE}, {TRIALS} searches: share right, mean runs, mean builds")
    git = {repeats: averages(by_git, repeats) for repeats in range(1, 30)}
    for confidence, patience in ((0.95, 1), (0.99, 1), (0.99, 10)):
        right, runs, builds = averages(by_kbisect, confidence, patience)
        print(f"confidence {confidence}, a build worth {patience} runs: {right:.3f} {runs:.0f} {builds:.0f}")
        repeats = next(each for each in git if git[each][0] >= right)
        print("  git bisect with {} repeats: {:.3f} {:.0f} {:.0f}".format(repeats, *git[repeats]))


if __name__ == "__main__":
    main()
