"""Gathers hazards into one suspect for each kernel."""

from collections.abc import Mapping, Sequence

from kbisect.model import Hazard, Launch, Suspect

_MAX_EVIDENCE = 3


def suspects_of(
    hazards: Sequence[Hazard],
    launches: Sequence[Launch] = (),
    reasons: Mapping[str | None, str] | None = None,
) -> tuple[Suspect, ...]:
    suspects = []
    for name in dict.fromkeys(each.kernel_name for each in hazards if each.kernel):
        own = [each for each in hazards if each.kernel_name == name]
        evidence = list(dict.fromkeys(each.summary for each in own))[:_MAX_EVIDENCE]
        evidence += [reasons[name]] if reasons and name in reasons else []
        sighted = [launch for launch in launches if launch.name == name and launch.number in own[0].launches]
        sighted += [access.launch for access in own[0].accesses if access.launch.name == name]
        assert own[0].kernel
        suspects.append(Suspect(own[0].kernel, tuple(evidence), next(iter(sighted), None)))
    return tuple(suspects)
