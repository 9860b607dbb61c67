"""What a Meson build folder says of its tests: https://mesonbuild.com/IDE-integration.html."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbisect.support.errors import CannotJudge


@dataclass(frozen=True)
class MesonTest:
    name: str
    suites: Sequence[str]
    command: tuple[str, ...]
    directory: Path
    environment: Sequence[tuple[str, str, str, str]]  # set, append or prepend; name; value; separator
    seconds: float | None
    should_fail: bool
    needs: Sequence[str]  # targets, by their ids


def is_meson_folder(folder: Path) -> bool:
    return (folder / "meson-info/meson-info.json").is_file()


def meson_tests(folder: Path) -> list[MesonTest]:
    listed = _introspected(folder, "tests")
    private = _private_records(folder)
    if [each.get("name") for each in private] != [each["name"] for each in listed]:
        private = [{}] * len(listed)
    return [
        MesonTest(
            each["name"],
            each["suite"],
            tuple(each["cmd"]),
            Path(each["workdir"] or folder),
            _changes(more) or [("set", name, value, "") for name, value in each["env"].items()],
            each["timeout"] if (each["timeout"] or 0) > 0 else None,
            bool(more.get("should_fail") or more.get("expected_fail")),
            each.get("depends", ()),
        )
        for each, more in zip(listed, private, strict=True)
    ]


def products_needed_by(programs: Sequence[Path], folder: Path) -> list[Path]:
    """What `meson test` would build for the tests of these programs, or else for all."""
    wanted = {str(each) for each in programs}
    tests = (each for each in meson_tests(folder) if not wanted or wanted.intersection(each.command))
    needs = {target for each in tests for target in each.needs}
    targets = (each for each in _introspected(folder, "targets") if each["id"] in needs)
    return [Path(name) for each in targets for name in each["filename"]]


def _introspected(folder: Path, subject: str) -> list[dict[str, Any]]:
    try:
        return list(json.loads((folder / f"meson-info/intro-{subject}.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise CannotJudge(
            f"Meson's {subject} in {folder} cannot be read ({error}). Run `meson setup --reconfigure`."
        ) from None


class _Inert:
    """Takes the place of each of Meson's classes, and keeps only its fields."""

    def __init__(self, *_arguments: object) -> None:
        pass


class _InertUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names. A method becomes its name."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "getattr":
            return lambda _owner, method: method
        return name.rpartition(".")[2] if "._" in name else _Inert


def _private_records(folder: Path) -> list[dict[str, Any]]:
    """Only these tell `should_fail`, and a variable that is extended from one that is set."""
    try:
        with (folder / "meson-private/meson_test_setup.dat").open("rb") as file:
            return list(map(vars, _InertUnpickler(file).load()))
    except (OSError, pickle.UnpicklingError, EOFError, TypeError, ValueError, AttributeError, LookupError):
        return []


def _changes(record: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    try:
        steps = record["env"].envvars
        return [
            (how.lstrip("_"), name, separator.join(values), separator)
            for how, name, values, separator in steps
        ]
    except (KeyError, AttributeError, TypeError, ValueError):
        return []
