"""Whether a binary, and the toolkit, have code for a card."""

from collections.abc import Iterable, Iterator, Sequence

from kbisect.code.binary import Elf
from kbisect.code.ptx.fatbin import Target
from kbisect.code.toolkit import Version, dotted
from kbisect.model import Cause, Remark
from kbisect.report.diagnoses import gencode_advice

# From NVIDIA's release notes: the last toolkit for the cards below each number, and the first from each on.
_LAST = {20: (6, 5), 30: (8, 0), 35: (10, 2), 50: (11, 8), 75: (12, 9)}
_FIRST = {
    70: (9, 0), 75: (10, 0), 80: (11, 0), 86: (11, 1), 87: (11, 4), 88: (13, 0), 89: (11, 8), 100: (12, 8),
    103: (12, 9), 110: (13, 0), 120: (12, 8), 121: (12, 9),
}  # fmt: skip


def listed(modules: Iterable[Iterable[Target]]) -> str:
    return ", ".join(dict.fromkeys(map(str, sorted(each for module in modules for each in module))))


def missing_code(files: Sequence[Elf], card: int, toolkit: Version | None) -> Iterator[Remark]:
    # A test need not launch from the file that lacks it.
    has_some = any(each.runs_on(card) for file in files for module in file.modules for each in module)
    for file in files:
        lacking = [module for module in file.modules if not any(each.runs_on(card) for each in module)]
        # A module of sm_90a code alone is meant for that card, and is not launched on another.
        if len(lacking) < len(file.modules):
            lacking = [module for module in lacking if not all(each.suffix for each in module)]
        if not lacking:
            continue
        total = len(file.modules)
        share = f" for {len(lacking)} of its {total} CUDA files" if len(lacking) < total else ""
        unsupported = next(unsupported_card(card, toolkit or file.built_with), None)
        yield Remark(
            Cause.ARCH,
            f"{file.path.name} has no code that an sm_{card} GPU can run{share}.",
            (f"{unsupported.summary} {unsupported.remedy} " if unsupported else "") + gencode_advice(card),
            f"It holds {listed(lacking)}. Machine code (sm_) runs "
            "only within its generation, and PTX (compute_) only on the same or a later card.",
            is_fatal=not has_some,
        )


def unsupported_card(card: int, toolkit: Version | None) -> Iterator[Remark]:
    last = next((version for below, version in _LAST.items() if card < below), None)
    first = next((version for start, version in reversed(_FIRST.items()) if card >= start), None)
    if toolkit and last and toolkit > last:
        yield Remark(
            Cause.ARCH,
            f"CUDA {dotted(toolkit)} no longer supports sm_{card}.",
            f"Use CUDA {dotted(last)}, the last that does.",
        )
    elif toolkit and first and toolkit < first:
        yield Remark(
            Cause.ARCH,
            f"CUDA {dotted(toolkit)} cannot make machine code for sm_{card}.",
            f"Use CUDA {dotted(first)} or later, or keep PTX in the build (code=compute_XX).",
            is_fatal=False,
        )


def ptx_too_new(files: Sequence[Elf], card: int, driver: Version) -> Iterator[Remark]:
    """It matters only where the card has no machine code, and the driver has to compile."""
    for file in files:
        usable = ([each for each in module if each.runs_on(card)] for module in file.modules)
        too_new = [
            targets[0]
            for targets in usable
            if targets and all((each.cuda_version or driver) > driver for each in targets)
        ]
        if too_new and too_new[0].cuda_version:
            yield Remark(
                Cause.ENVIRONMENT,
                f"{file.path.name} has only PTX for this GPU, and that is newer than the driver can compile.",
                f"{gencode_advice(card)} Or update the driver.",
                f"Its {too_new[0]} is from CUDA {dotted(too_new[0].cuda_version)}; the driver supports "
                f"{dotted(driver)}.",
                is_fatal=len(too_new) == sum(len(each.modules) for each in files),
            )
