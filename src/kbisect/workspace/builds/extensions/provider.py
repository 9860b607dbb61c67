"""Gives a test each extension that it loads, built from the sources as they are on the disk now."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kbisect.code import source
from kbisect.code.architectures import default_architecture
from kbisect.code.origins import with_line_marks
from kbisect.code.toolkit import Toolkit, find_toolkit
from kbisect.model import Rebuilds, Variant
from kbisect.support import cache
from kbisect.support.errors import CannotJudge, CannotRun, DoesNotCompile
from kbisect.support.settings import Settings
from kbisect.support.shell import commands_in
from kbisect.workspace.builds.extensions.compiling import Compiler, Effort, Text
from kbisect.workspace.builds.extensions.desk import Compilation, Desk, Library, Request
from kbisect.workspace.builds.extensions.setups import (
    Setup,
    likely_makers,
    module_among,
    setups_run_by,
    setups_under,
)
from kbisect.workspace.builds.recipes import Recipe, recipes_of

_Plan = Mapping[str, Sequence[Recipe]]  # by module


class Extensions:
    """Nothing is built before a test asks for it, and nothing of the user's is written."""

    def __init__(
        self,
        settings: Settings,
        toolkit: Toolkit,
        scratch: Path,
        say: Callable[[str], object],
        rebuilds: Rebuilds,
    ) -> None:
        self._settings, self._root, self._say = settings, settings.root.resolve(), say
        self._toolkit, self._scratch = toolkit, scratch
        self._compiler, self._variant = Compiler(settings.build_timeout, self._announce), Variant()
        self._named = setups_run_by(settings.build, settings.directory) if settings.build else []
        self._plans: dict[tuple[Setup, str], _Plan | DoesNotCompile] = {}
        self._provided: dict[Request, Path | None] = {}  # for this variant
        self._loaded: dict[Library, None] = {}  # by any
        self.desk, self._rebuilds = Desk(scratch / "extensions", self._provide), rebuilds
        self._rebuilt: dict[str, None] = {}  # the modules of setup.py's that kbisect has stood in for

    @contextmanager
    def on_offer(self, card: int | None = None) -> Iterator[None]:
        """`card` is the architecture of the GPU that the tests run on."""
        self._compiler.card = card
        words = sorted({word for each in self._setups() for word in each.words})
        terms = {"root": str(self._root), "words": words, "toolkit": self.environment.get("CUDA_HOME")}
        with self.desk.opened(terms):
            yield

    @property
    def environment(self) -> dict[str, str]:
        """What PyTorch's build needs to be told where it sees no GPU, or where nvcc is a wrapper."""
        capability = "{}.{}".format(*divmod(self._compiler.card or default_architecture(), 10))
        ours = {"KBISECT_CAPABILITY": capability, "TORCH_CUDA_ARCH_LIST": f"{capability}+PTX"}
        if home := os.environ.get("CUDA_PATH") or _home_for(self._toolkit):
            ours["CUDA_HOME"] = str(home)
        return {name: os.environ.get(name) or value for name, value in ours.items()}

    def follow(self, variant: Variant, touches_host: bool, is_whole: bool) -> None:
        """It is on the disk. Unless it must be whole, its kernels may be put into older host code."""
        compiler, may_swap = self._compiler, not is_whole and not touches_host
        if variant.revision is not self._variant.revision:
            compiler.forget_hosts()
        if _without_c(variant) != _without_c(self._variant):
            self._plans.clear()
        if variant != self._variant or may_swap < compiler.may_swap:
            self.forget()
        self._variant, compiler.has_plain_host, compiler.may_swap = variant, not touches_host, may_swap
        for library in list(self._loaded):  # so that a patch which does not compile costs no run
            self._provide(library)

    def left_behind(self) -> list[str]:
        """Warnings for a patch that stays in the sources."""
        return [
            f"Your own build of {each} does not have the fix yet. Build it again." for each in self._rebuilt
        ]

    def forget(self) -> None:
        self._provided.clear()

    def _provide(self, request: Request) -> Path | None:
        if request not in self._provided:
            made = self._library(request) if isinstance(request, Library) else self._compilation(request)
            self._provided[request] = made
        return self._provided[request]

    def _library(self, library: Library) -> Path | None:
        if self._settings.build and not self._named:  # that command has brought it up to date
            return None
        path = Path(library.path) if library.path else None
        place = Path(library.project) if library.project else path
        problem = None
        for setup in likely_makers(self._setups(), library.module, place):
            plan = self._plan(setup, library.python)
            if isinstance(plan, DoesNotCompile):
                problem = problem or plan
            elif (module := module_among(list(plan), library.module, path)) and plan[module]:
                self._loaded[library] = self._rebuilt[module] = None
                return self._build(module, plan[module], {}, path and path.parent)
        if problem and library in self._loaded:
            raise problem
        if path:
            self._accept_as_it_is(library, path, problem)
        return None

    def _accept_as_it_is(self, library: Library, path: Path, problem: DoesNotCompile | None) -> None:
        """But not for other sources than it may have been built from."""
        why = f" ({problem})" if problem else ""
        complaint = f"kbisect found no way to rebuild {path.name}{why}. Give --build COMMAND."
        if any(map(source.is_c_like, self._variant.revision.overlay)) or self._variant.revision.toolkit:
            raise CannotRun(complaint)
        if any(map(source.is_c_like, self._variant.edits)):
            raise DoesNotCompile(complaint)
        if library not in self._loaded:
            self._say(f"Note: {complaint}")
        self._loaded[library] = None

    def _compilation(self, request: Compilation) -> Path:
        folder = cache.root()  # which stays the same, as a key of the cache must
        texts = {
            folder / name: Text(os.fsencode(text), os.fsencode(self._marked(text, request.modules)))
            for name, text in request.texts
        }
        return self._build(request.name, recipes_of(commands_in(request.commands, folder)), texts, None)

    def _marked(self, text: str, modules: Sequence[str]) -> str:
        """The test may have read part of it from a file."""
        files = [(each, Path(each).read_bytes()) for each in modules]
        for file in filter(Path.is_file, source.files_under([self._root], source.C_SUFFIXES)):
            lines = (data := file.read_bytes()).decode(errors="replace").splitlines()
            if max(lines, key=len, default="").strip() in text:
                files.append((str(file), data))
        return with_line_marks(text, files)

    def _announce(self, file: Path) -> None:
        """A test that seems to stand still is waiting for this."""
        if self._variant == Variant():
            self._say(f"Compiling {file.name} with line numbers, into kbisect's cache.")

    def _setups(self) -> list[Setup]:
        return self._named or setups_under(self._root)

    def _plan(self, setup: Setup, python: str) -> _Plan | DoesNotCompile:
        if (key := (setup, python)) not in self._plans:
            try:
                seconds = self._settings.build_timeout
                self._plans[key] = setup.rehearse(python, self.environment, self._scratch, seconds)
            except DoesNotCompile as error:
                self._plans[key] = error
        return self._plans[key]

    def _build(
        self, name: str, recipes: Sequence[Recipe], texts: Mapping[Path, Text], home: Path | None
    ) -> Path:
        is_users = self._variant == Variant()
        try:
            library, effort = self._compiler.build(recipes, texts, home)
        except DoesNotCompile as error:
            if is_users:
                raise DoesNotCompile(f"the build of {name} fails before any patch:\n{error}") from None
            raise
        self._rebuilds.device_code_only += effort == Effort.KERNELS
        self._rebuilds.trials += effort == Effort.WHOLE and not is_users
        self._rebuilds.other += effort == Effort.WHOLE and is_users
        return library


def _home_for(toolkit: Toolkit) -> Path | None:
    """That of the nvcc on PATH if it suits as well, since that is what the user's own build takes."""
    with suppress(CannotJudge):
        usual = find_toolkit()
        # PyTorch's headers include those of the maths libraries, which its wheels bring along.
        if usual.release[0] == toolkit.release[0] and (usual.include / "cusparse.h").exists():
            toolkit = usual
    return next((each for each in toolkit.include.parents if (each / "bin/nvcc").exists()), None)


def _without_c(variant: Variant) -> Variant:
    """What is left may change the commands."""
    edits = {file: data for file, data in variant.edits.items() if not source.is_c_like(file)}
    return Variant(variant.revision, edits)
