"""Reads CMake's presets: cmake-presets(7)."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from kbisect.support.errors import CannotJudge
from kbisect.support.folders import sources_of_build, up_to_the_root

_FILES = ("CMakeUserPresets.json", "CMakePresets.json")
_KINDS = ("configure", "build", "test", "workflow")
_Json = dict[str, Any]


@dataclass(frozen=True)
class Preset:
    """A configure preset, with the build and test presets that go with it."""

    name: str  # of the configure preset
    sources: Path
    folder: Path
    configuration: str = ""  # for a generator that has several
    environment: Mapping[str, str] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    test_environment: Mapping[str, str] = field(default_factory=dict)
    test_filter: tuple[str, ...] = ()  # options of ctest


class Presets:
    """Those of the project that `start` is in, or in a build folder of."""

    def __init__(self, start: Path) -> None:
        places = up_to_the_root(sources_of_build(start) or start)
        self._sources = next((each for each in places if any((each / n).is_file() for n in _FILES)), start)

    def named(self, name: str, kind: str | None = None) -> Preset:
        """Of that kind alone, or else from the presets of every kind that have the name."""
        with self._reading():
            names = {each: name for each in ([kind] if kind else _KINDS) if name in self._names(each)}
            if not names:
                known = dict.fromkeys(name for each in _KINDS for name in self._names(each))
                raise CannotJudge(
                    f"there is no preset named {name}. There are: {', '.join(known)}."
                    if known
                    else f"there is no preset named {name}, since no {_FILES[1]} here has any."
                )
            if "workflow" in names:
                steps = self._inherited("workflow", names.pop("workflow"))["steps"]
                names = {step["type"]: step["name"] for step in reversed(steps) if step["type"] in _KINDS}
            return self._joined(**{each: self._inherited(each, name) for each, name in names.items()})

    def all_configurations(self) -> list[Preset]:
        """None from a file that cannot be read, since nobody has asked for them."""
        names, found = list[str](), []
        with suppress(CannotJudge), self._reading():
            names = self._names("configure")
        for name in names:
            with suppress(CannotJudge):
                found.append(self.named(name, "configure"))
        return found

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            raise CannotJudge(
                f"the presets in {self._sources} cannot be read: {problem}. See `cmake --list-presets`."
            ) from None

    @cached_property
    def _presets(self) -> dict[tuple[str, str], _Json]:
        """By kind and name."""
        paths, found = [self._sources / each for each in _FILES], {}
        for path in filter(Path.is_file, paths):
            content, folder = json.loads(path.read_bytes()), json.dumps(str(path.parent))[1:-1]
            included = (path.parent / self._expanded(each, {}) for each in content.get("include", ()))
            paths += [each for each in map(Path.resolve, included) if each not in paths]
            for kind in _KINDS:
                for each in content.get(f"{kind}Presets", ()):
                    found[kind, each["name"]] = json.loads(json.dumps(each).replace("${fileDir}", folder))
        return found

    def _names(self, kind: str) -> list[str]:
        return [name for (its, name), each in self._presets.items() if its == kind and not each.get("hidden")]

    def _inherited(self, kind: str, name: str) -> _Json:
        """With what it inherits, of which the earlier wins."""
        own = self._presets[kind, name]
        parents = own.get("inherits", [])
        for parent in [parents] if isinstance(parents, str) else parents:
            other = self._inherited(kind, parent)
            merged = {
                key: other[key] | own[key] for key in {"environment", "filter"} & other.keys() & own.keys()
            }
            own = other | own | merged
        return own

    def _joined(
        self, configure: _Json | None = None, build: _Json | None = None, test: _Json | None = None
    ) -> Preset:
        configure = configure or self._inherited("configure", (build or test or {})["configurePreset"])
        build, test = (
            each if each and each.get("configurePreset") == configure["name"] else {}
            for each in (build, test)
        )
        targets = build.get("targets", ())
        return Preset(
            configure["name"],
            self._sources,
            Path(os.path.normpath(self._sources / self._expanded(configure.get("binaryDir", ""), configure))),
            test.get("configuration") or build.get("configuration", ""),
            self._environment(build, configure) if build else self._environment(configure, {}),
            tuple(filter(None, [targets] if isinstance(targets, str) else targets)),
            self._environment(test, configure) if test else {},
            tuple(self._expanded(each, configure | test) for each in _ctest_options(test.get("filter", {}))),
        )

    def _environment(self, preset: _Json, configure: _Json) -> dict[str, str]:
        """In a build or test preset, ${presetName} is its own name even in what it takes over."""
        taken = configure.get("environment", {}) if preset.get("inheritConfigureEnvironment", True) else {}
        whole = configure | preset | {"environment": taken | preset.get("environment", {})}
        return {
            name: self._expanded(each, whole)
            for name, each in whole["environment"].items()
            if each is not None
        }

    def _expanded(self, text: str, preset: _Json) -> str:
        """cmake-presets(7), "Macro Expansion"."""
        macros = {
            "sourceDir": str(self._sources),
            "sourceParentDir": str(self._sources.parent),
            "sourceDirName": self._sources.name,
            "presetName": preset.get("name", ""),
            "generator": preset.get("generator", ""),
            "hostSystemName": "Linux",
            "dollar": "$",
            "pathListSep": ":",
        }

        def value(macro: re.Match[str]) -> str:
            kind, name = macro.groups()
            if kind == "env" and (own := preset.get("environment", {}).get(name)):
                return self._expanded(own, preset)
            return os.environ.get(name, "") if kind else str(macros[name])

        return re.sub(r"\$(|p?env)\{(\w+)\}", value, text)


def _ctest_options(test_filter: _Json) -> Iterator[str]:
    include, exclude = test_filter.get("include", {}), test_filter.get("exclude", {})
    if isinstance(index := include.get("index"), dict):
        numbers = [
            *(index.get(each, "") for each in ("start", "end", "stride")),
            *index.get("specificTests", ()),
        ]
        index = ",".join(map(str, numbers))
    options = {
        "-R": include.get("name"),
        "-L": include.get("label"),
        "-I": index,
        "-U": include.get("useUnion") and "ON",
        "-E": exclude.get("name"),
        "-LE": exclude.get("label"),
    }
    yield from (word for option, value in options.items() if value for word in (option, value))
