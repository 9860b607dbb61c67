"""A kernel's warp form, with its routines compiled. Most are in the cache from other kernels."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from kbisect.devices import messages
from kbisect.devices.cpu.compiler import compile_routines, routines_fingerprint
from kbisect.devices.cpu.lanes.layout import Layout
from kbisect.devices.cpu.lanes.lowering import lower
from kbisect.devices.cpu.translate.kernel import Translation
from kbisect.support import cache


def warp_form(translation: Translation, experiment: str) -> messages.WarpForm:
    return _warp_form(_Same(translation.fingerprint, translation), experiment, cache.root())


@dataclass(frozen=True)
class _Same:
    """A patch to one kernel leaves the others as they were, but for their lines."""

    fingerprint: str
    translation: Translation = field(compare=False)


@lru_cache(maxsize=2048)
def _warp_form(kernel: _Same, experiment: str, folder: Path) -> messages.WarpForm:
    layout = Layout(lower(kernel.translation))
    return layout.message(_compiled(layout.routines, f'{experiment}#include "lanes.h"\n', folder))


def _compiled(routines: Iterable[str], header: str, folder: Path) -> list[messages.Routine]:
    """The new ones go into one library, and the cache keeps a link to it under the name of each."""
    texts = {cache.digest(routines_fingerprint(), header, each): each for each in routines}
    links = {name: f"kernels/routine-{name}.so" for name in texts}
    known = {name: path for name, link in links.items() if (path := folder / link).exists()}
    libraries = {name: path.parent / path.readlink() for name, path in known.items()}
    if new := sorted(texts.keys() - known):
        library = compile_routines(header + "\n".join(f"u32 kb_{name}{texts[name]}" for name in new))
        for name in new:
            cache.cached(links[name], partial(Path.symlink_to, target=library.name))
            libraries[name] = library
    for library in set(libraries.values()):
        cache.keep(library)
    return [messages.Routine(f"kb_{name}", os.fsencode(libraries[name])) for name in texts]
