"""Builds one variant after another, in the user's own folder."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.code import source
from kbisect.code.binary import architecture_of
from kbisect.code.device_code import DeviceCode
from kbisect.code.hunks import hunks_of
from kbisect.code.sources import Sources
from kbisect.engine.interfaces import Artifact, Progress
from kbisect.model import WORKING_TREE, Entry, Files, Rebuilds, Revision, Test, Variant
from kbisect.support import errands
from kbisect.support.errors import CannotJudge, DoesNotCompile
from kbisect.workspace.builds.added_flags import host_callers_of_cuda, variables_for
from kbisect.workspace.builds.checks import has_only_dead_asserts, own_code
from kbisect.workspace.builds.database import recorded_recipes
from kbisect.workspace.builds.extensions.provider import Extensions
from kbisect.workspace.builds.known_recipes import remember_watched
from kbisect.workspace.builds.project import Project
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, Recipe, with_siblings
from kbisect.workspace.builds.saved import SavedProducts
from kbisect.workspace.builds.side_ptx import compile_ahead, compile_device_code
from kbisect.workspace.builds.toolkits import Toolkits
from kbisect.workspace.builds.twin import Twins
from kbisect.workspace.builds.versions import Versions, compiled_files
from kbisect.workspace.builds.watching import watch_compilers
from kbisect.workspace.tree import Tree

_FEW_TESTS = 8  # most of a larger suite will pass


class TreeBuilder:
    def __init__(self, project: Project, tree: Tree, progress: Progress) -> None:
        self.project, self._tree, self._progress = project, tree, progress
        self.rebuilds, self.toolkits = Rebuilds(), Toolkits(project, tree)
        self._users, self._versions = project, Versions(project, tree)
        self._shown: Variant | None = None  # on the disk
        self._latest: Artifact | None = None
        self._code: DeviceCode | None = None  # once kernels have been compiled apart
        self._is_built = False  # the programs are those of the variant shown
        self._last_built: Variant | None = None  # its programs are in place, though another may be shown
        self._saved: SavedProducts | None = None
        self._ahead: dict[Variant, errands.Errand[bool]] = {}
        self._holds_host_edits = False  # or their build has failed
        self._is_stale = self._has_switched = False  # the user's own build has to be put back
        self._flags = ""  # for nvcc
        self._to_discard: set[Path] = set()  # as the next build starts; until then, screening runs them
        self._added: dict[Revision, Sequence[Test]] = {}
        self.follows_tests = False  # in another revision, one whose program is no longer made is left out
        self._twins = Twins(tree.scratch, project.settings.build_timeout)
        self.extensions = project.run_time_toolkit and Extensions(
            project.settings, project.run_time_toolkit, tree.scratch, progress.say, self.rebuilds
        )

    @property
    def can_rebuild(self) -> bool:
        return self.project.can_rebuild

    def build(self, variant: Variant) -> Artifact:
        self._show(variant)
        if not self._is_built:
            self.rebuilds.trials += bool(self.project.builds)
            self._run_builds("Rebuilding")
        self._build_extensions(variant)
        return self._artifact(variant, has_code=bool(self._latest and self._latest.device_code))

    def include(self, variant: Variant, tests: Sequence[Test]) -> None:
        """From now on, its revision is built with these tests too."""
        self.build(variant)
        known = set(compiled_files(self.project))
        project = self._versions.with_more(self.project, tests)
        # The user's own version has no rule that would ever remake or remove these.
        self._tree.discard(each.program for each in tests if not each.program.exists())
        self._shown = self._latest = None
        self._adopt(project, "Building the new tests", set(compiled_files(project)) - known)
        self._shown, self._added[variant.revision] = variant, tests

    def device_code(self, variant: Variant) -> Artifact:
        if not self._code or not self._is_at(variant.revision):
            self.build(Variant(variant.revision))
            self._learn_kernels()
        has_compiled = self._compiled_ahead(variant)
        self._show(variant)
        can_screen = bool(self._code and self._code.units) or (self.can_rebuild and not self.project.builds)
        if can_screen:
            self.rebuilds.device_code_only += self._compile_kernels("Recompiling the kernels") or has_compiled
        if not can_screen or self._holds_host_edits or self._touches_host(variant):
            self.build(variant)
        else:
            self._build_extensions(variant)
        return self._artifact(variant, has_code=True)

    def expect_failures(self) -> None:
        """Builds the user's version, and starts on the twins of a few tests if a core is idle."""
        self.build(Variant())
        if len(tests := self.project.tests) <= _FEW_TESTS and errands.cores() > 1:
            self._twins.prepare(tests, self.project.recipes)

    def call_off(self) -> None:
        """What goes on in the background."""
        self._twins.forget()
        errands.call_off(*self._ahead.values())
        self._ahead.clear()

    def prepare(self, artifact: Artifact, patch: Files) -> None:
        if self._code and not self._ahead and artifact.variant == self._shown and errands.cores() > 1:
            work = partial(compile_ahead, self._code, patch, self.project.settings.build_timeout)
            self._ahead[replace(artifact.variant, edits={**artifact.variant.edits, **patch})] = (
                errands.Errand(work)
            )

    def _compiled_ahead(self, variant: Variant) -> bool:
        """Waits for that, if it was foreseen. Whatever went wrong shows when it is compiled in place."""
        with suppress(CannotJudge, OSError), self._progress.step("Recompiling the kernels"):
            return variant in self._ahead and self._ahead[variant].result()
        return False

    def with_lines(self, artifact: Artifact) -> Artifact | None:
        if self._flags or not self.project.builds:
            return None
        self._add_flags("-g -lineinfo")
        return self._artifact(artifact.variant, has_code=bool(artifact.device_code))

    def install(self, artifact: Artifact) -> None:
        latest = self._latest
        if latest and latest.variant == artifact.variant and latest.is_whole >= artifact.is_whole:
            return
        if artifact.variant == self._last_built and not self.extensions:
            self._show(artifact.variant)
        else:
            (self.build if artifact.is_whole else self.device_code)(artifact.variant)

    def twin(self, test: Test) -> Test | None:
        with self._progress.step(f"Building {test.name} without optimisation, to read its values"):
            return self._tree.steadily(
                partial(self._twins.of, test, self.project.recipes), self._twins.forget
            )

    def finish(self, keep: Files | None = None) -> list[str]:
        """Leaves the sources as they were, or with `keep`, and the build up to date. Returns warnings."""
        return [*self._put_back(keep), *(self.extensions.left_behind() if self.extensions and keep else ())]

    def _put_back(self, keep: Files | None) -> list[str]:
        self.call_off()
        self.toolkits.close()
        if self._has_switched:
            return self._tree.settle(lambda: self._adopt(self._users.afresh(), "Putting the build back"))
        if not self._is_stale and not keep:
            return self._tree.restore()
        if keep:
            self._show(Variant(edits=keep))  # raises, rather than write over an edit
        if keep and self._is_built and not self._flags:
            return self._tree.keep()
        self._flags = ""
        self.rebuilds.other += bool(self.project.builds)
        if keep:
            return self._tree.settle(partial(self._run_builds, "Rebuilding with the fix"), keeps=True)
        return self._tree.settle(self._build_from_saved)

    def _build_from_saved(self) -> None:
        title, saved, outdated = "Putting the build back", self._saved, self._tree.touched
        self._saved = None
        if saved:
            saved.save(outdated)
        if saved and (variables := saved.variables()):
            with suppress(DoesNotCompile):
                self._run_builds(title, variables)
                if saved.are_current(
                    file for unit in (self._code or DeviceCode()).units for file in unit.inputs
                ):
                    return
            self._tree.touch(outdated)
        self._run_builds(title)

    def _artifact(self, variant: Variant, has_code: bool) -> Artifact:
        project = self.project
        contents = partial(self._tree.read, variant)
        sources = Sources(project.settings.root, project.toolkit, project.sources(self._code), contents)
        self._latest = Artifact(
            variant,
            project.tests,
            project.toolkit,
            sources,
            self._code if has_code else None,
            self._is_built,
            lambda test: (
                not test.ctest.criteria.is_own_check and has_only_dead_asserts(test.program, project.recipes)
            ),
        )
        return self._latest

    def _is_at(self, revision: Revision) -> bool:
        return bool(self._shown and self._shown.revision is revision)

    def _show(self, variant: Variant) -> None:
        if variant != self._shown:
            self.call_off()
        if not self._is_at(variant.revision):
            self._enter(variant.revision)
        if changed := self._tree.show(variant.edits):
            self._outdate([*changed, *self.project.dependents(changed, self._code)])
            self._last_built = self._shown if self._is_built else self._last_built
            self._is_stale, self._is_built, self._latest = True, False, None
            self._twins.forget()
        self._shown = variant

    def _enter(self, revision: Revision) -> None:
        is_first, self._shown, self._latest = not self._shown and not self._has_switched, None, None
        if is_first and revision is WORKING_TREE:
            self._adopt(self.project, "Bringing the build up to date")
            self._saved = SavedProducts(self.project.builds, self._tree.watched)
            return
        self._has_switched, self._saved, self._last_built = True, None, None
        if revision.toolkit:
            self.rebuilds.trials += 1
            project = self.toolkits.enter(revision.toolkit)
            log = self._adopt(project, f"Rebuilding with {revision.toolkit}", flags="-v")
            self.toolkits.verify(revision.toolkit, log)
            return
        prepare = partial(self._adopt, self._users, "Bringing the build up to date") if is_first else None
        project, outdated = self._versions.lay(revision.overlay, self.project, prepare)
        self.rebuilds.trials += outdated is not None
        if self.follows_tests:
            self._outdate(outdated or ())  # now, since CMake may refuse this version
            project = self._versions.with_more(
                self._versions.without_removed(project), self._added.get(revision, ())
            )
        self._adopt(project, "Bringing the build up to date", outdated or ())
        self._versions.require_kernels(self.project)

    def _adopt(self, project: Project, title: str, outdated: Iterable[Path] = (), flags: str = "") -> str:
        """Builds a revision for the first time. Returns the log."""
        self.project, self._code, self._flags, self._to_discard = project, None, flags, set()
        if self._has_switched and project.tests and not project.can_rebuild:
            raise DoesNotCompile(f"nothing here builds {project.tests[0].name}")
        self._outdate(outdated)
        before = self._program_times()
        self._watch()
        try:
            log = self._run_builds(title)
        except DoesNotCompile as error:
            raise DoesNotCompile(f"the build fails before any patch:\n{error}") from None
        finally:
            self._flags = ""
        if missing := [
            each.program for each in project.tests if not each.program.exists() and not each.ctest.problem
        ]:
            raise DoesNotCompile(f"the build did not make {missing[0]}")
        if before != self._program_times():
            self.rebuilds.other += 1
            # CMake may only now have written its new commands, and make the files that it includes.
            self.project = project.afresh()
            self._watch()
        return log

    def _learn_kernels(self) -> None:
        """In the first way that works: by its plan, by watching, by a database, or by having it add PTX."""
        project, title = self.project, "Compiling the kernels"
        self._code = DeviceCode()
        if all(build.plan.is_whole for build in project.builds):
            with suppress(DoesNotCompile):
                self._compile_kernels(title)
        if project.builds and not self._code.units:
            files = list(source.files_under([project.settings.root], SOURCE_SUFFIXES))
            kernels = (file for file in files if file.suffix == ".cu" or source.has_device_code(file))
            self._touch(
                [*kernels, *(file for test in project.tests for file in own_code(test.program, files))]
            )
            watched = watch_compilers(
                partial(self._run_builds, "Rebuilding, to see how kernels are compiled")
            )
            self.project = replace(project, watched=watched)
            with suppress(DoesNotCompile):
                self._compile_kernels(title)
            if self._code.units and not self._has_switched:
                programs = [each.program for each in project.tests]
                remember_watched(programs, project.builds[0], self.project.recipes)
        if not self._code.units and not self.extensions:
            self._learn_from_a_database(title)
        if self._code.is_ambiguous:  # only the program's own PTX is sure to be the right one
            self._code = DeviceCode()
        if project.builds and not self._code.units:
            homes = (project.settings.root, *(each.directory for each in project.builds))
            virtual = f"compute_{architecture_of(project.tests[0].program, *homes)}"
            self._add_flags(f"-gencode arch={virtual},code={virtual} -lineinfo -g")

    def _learn_from_a_database(self, title: str) -> None:
        project, recipes = self.project, list[Recipe]()
        programs = dict.fromkeys(each.program for each in project.tests)
        with suppress(CannotJudge):  # it is damaged
            recipes = [each for one in programs for each in recorded_recipes(one, project.settings.directory)]
        if recipes:
            self.project = replace(project, watched=recipes)
            with suppress(DoesNotCompile):
                self._compile_kernels(title)
        # With no build to bring them up to date, the programs may be of other sources.
        code, root = self._code or DeviceCode(), project.settings.root
        if recipes and not project.builds and any(code.newer_source(each, root) for each in programs):
            self.project, self._code = project, DeviceCode()

    def _compile_kernels(self, title: str) -> bool:
        work = partial(compile_device_code, self.project.recipes, self.project.settings.build_timeout)
        with self._progress.step(title):
            self._code, has_compiled = self._tree.steadily(work)
        return has_compiled

    def _build_extensions(self, variant: Variant) -> None:
        if self.extensions:
            work = partial(self.extensions.follow, variant, self._touches_host(variant), self._is_built)
            with self._progress.step("Rebuilding the extensions"):
                self._tree.steadily(work, self.extensions.forget)

    def _add_flags(self, flags: str) -> None:
        compiled = (file for recipe in self.project.recipes if recipe.is_nvcc for file in recipe.sources)
        kernels = (file for file in self.project.sources(self._code) if file.suffix == ".cu")
        self._touch([*kernels, *compiled, *host_callers_of_cuda(self.project)])
        self._flags = flags
        try:
            self._run_builds("Rebuilding with line numbers")
        except DoesNotCompile as error:
            raise CannotJudge(f"the build fails with NVCC_APPEND_FLAGS='{flags}':\n{error}") from None

    def _touch(self, files: Iterable[Path]) -> None:
        """For a rebuild that is no trial."""
        self._tree.touch(files)
        self._is_stale = True
        self.rebuilds.other += 1

    def _touches_host(self, variant: Variant) -> bool:
        base = partial(self._tree.read, Variant(variant.revision))
        edits = ((file, Entry(base(file) or b"", 0), Entry(data, 0)) for file, data in variant.edits.items())
        return not all(hunk.is_device_code for edit in edits for hunk in hunks_of(*edit))

    def _outdate(self, files: Iterable[Path]) -> None:
        """Has the build remake all that comes from these sources, now and once more at the end."""
        if sources := {each.resolve() for each in with_siblings(files, self.project.recipes)}:
            self._tree.touch(sources)
            self._to_discard.update(*(build.idle_products_of(sources) for build in self.project.builds))

    def _watch(self) -> None:
        self._tree.watch(self.project.inputs(), self.project.is_generated, self.project.targets)

    def _run_builds(self, title: str, variables: Mapping[str, str] | None = None) -> str:
        flags = variables_for(self._flags, self._tree.scratch) if self._flags else {}
        defaults = self.extensions.environment if self.extensions else {}
        environment = {**defaults, **flags, **(variables or {})}

        def run_all() -> str:
            self._tree.discard(self._to_discard)
            log = ""
            for build in self.project.builds:
                with self._progress.step(f"{title}: {build}"):
                    log += build.run(environment)
            return log

        self.call_off()
        if self._saved:
            self._saved.save(self._tree.touched)
        self._is_built, self._holds_host_edits, self._last_built = False, True, None
        log = self._tree.steadily(run_all)
        self._is_built, self._to_discard = True, set()
        self._holds_host_edits = bool(self._shown and self._touches_host(self._shown))
        return log

    def _program_times(self) -> list[int]:
        return [test.program.stat().st_mtime_ns for test in self.project.tests if test.program.exists()]
