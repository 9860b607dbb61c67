"""Bayesian bisection, for a test that fails only some of the time, at a rate that is not known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, entr

_PRIOR = 0.5  # Jeffreys's, on the failure rate


@dataclass
class Evidence:
    passes: int = 0
    failures: int = 0
    why_skipped: str | None = None


@dataclass(frozen=True)
class Answer:
    """The first version that can fail is one of these. There are several if some were skipped."""

    places: range
    confidence: float


class Belief:
    """Versions go from one that passes to one that fails. The first may turn out to fail too."""

    def __init__(self, versions: Sequence[Evidence]) -> None:
        self._versions = versions
        passes = np.array([each.passes for each in versions])
        failures = sum(each.failures for each in versions)
        lucky = np.cumsum(passes[::-1])[::-1]  # the passes that are luck, if the failure starts at each place
        likelihood = betaln(_PRIOR + failures, _PRIOR + lucky)
        likelihood[next(place for place, each in enumerate(versions) if each.failures) + 1 :] = -np.inf
        weights = np.exp(likelihood - likelihood.max())
        self.chances: NDArray[np.float64] = weights / weights.sum()
        self._rate = float(self.chances @ ((_PRIOR + failures) / (2 * _PRIOR + failures + lucky)))

    def answer(self) -> Answer:
        ends = [place + 1 for place, each in enumerate(self._versions) if not each.why_skipped]
        spans = (range(start, end) for start, end in zip([0, *ends], ends, strict=False))
        return max(
            (Answer(span, float(self.chances[span].sum())) for span in spans),
            key=lambda each: each.confidence,
        )

    def most_telling(self) -> int:
        """The version whose next run is expected to tell the most, away from those that were skipped."""
        can_fail = np.cumsum(self.chances).clip(0, 1)
        information = _entropy(can_fail * self._rate) - can_fail * _entropy(np.array(self._rate))
        skipped = np.flatnonzero([each.why_skipped is not None for each in self._versions])
        if len(skipped):
            distance = np.abs(np.arange(len(can_fail))[:, None] - skipped).min(axis=1)
            information = np.where(distance, information * distance / (distance + len(skipped)), -1)
        return int(information.argmax())

    def is_cleared(self, place: int, risk: float) -> bool:
        """Would it need no second look, even if the very next version turned out to be the one?"""
        return bool(self.chances[: place + 1].sum() < risk / 2 * self.chances[place + 1 :].max(initial=0))


def search(
    versions: Callable[[], Sequence[Evidence]],
    run: Callable[[int], object],
    confidence: float,
    patience: Callable[[], int],
) -> Answer:
    """`run` adds to the evidence. `patience` gives the runs that cost as much as a build."""
    while (answer := (belief := Belief(current := versions())).answer()).confidence < confidence:
        place = belief.most_telling()
        run(place)
        for _ in range(patience() - 1):
            if len(now := versions()) != len(current) or now[place].failures or now[place].why_skipped:
                break
            if (belief := Belief(now)).is_cleared(
                place, 1 - confidence
            ) or belief.answer().confidence >= confidence:
                break
            run(place)
    return answer


def _entropy(chance: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(entr(chance) + entr(1 - chance))
