"""Gathers hazards into one suspect for each kernel."""

from collections.abc import Mapping, Sequence

from kbisect.model import Basis, Definition, Diagnosis, Evidence, Hazard, Launch, Suspect

Reasons = Mapping[Definition | None, Evidence]

_MAX_HAZARDS = 3


def suspects_of(
    hazards: Sequence[Hazard], launches: Sequence[Launch] = (), reasons: Reasons | None = None
) -> tuple[Suspect, ...]:
    """Each is the instance in which the first hazard of its definition was seen."""
    suspects = []
    for definition in dict.fromkeys(each.definition for each in hazards if each.kernel):
        own = [each for each in hazards if each.definition == definition]
        reason = [reasons[definition]] if reasons and definition in reasons else []
        sighted = [each for each in launches if each.number in own[0].launches]
        sighted += [access.launch for access in own[0].accesses]
        launch = next((each for each in sighted if each.definition == definition), None)
        assert own[0].kernel
        suspects.append(Suspect(own[0].kernel, (*own[:_MAX_HAZARDS], *reason), launch))
    return tuple(suspects)


def blaming(
    hazards: Sequence[Hazard],
    launches: Sequence[Launch] = (),
    reason: Evidence | None = None,
    basis: Basis = Basis.HAZARD,
) -> Diagnosis | None:
    """The first hazard gives the cause, and `reason` is for its kernel."""
    if not hazards:
        return None
    suspects = suspects_of(hazards, launches, {hazards[0].definition: reason} if reason else None)
    return Diagnosis(hazards[0].cause, basis, suspects, tuple(hazards))
