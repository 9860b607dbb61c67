"""Whether a binary, and the toolkit, have code for a card."""

from collections.abc import Iterable, Iterator, Sequence

from kbisect.code.binary import Elf
from kbisect.code.ptx.fatbin import Target
from kbisect.code.toolkit import Version, dotted, first_release_for, last_release_for
from kbisect.model import Cause, Remark
from kbisect.report.diagnoses import gencode_advice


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
    last, first = last_release_for(card), first_release_for(card)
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
