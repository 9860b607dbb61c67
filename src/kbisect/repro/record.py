"""run.json: what it takes to run a report's tests again, and the machine as it was."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kbisect import tools
from kbisect.errors import CannotJudge
from kbisect.model import Test
from kbisect.project.folders import state_folder, state_path
from kbisect.report.document import SCHEMA, Json
from kbisect.settings import Settings

VERSION = 1

_CUDA_VARIABLE = re.compile(r"(CUDA|NVIDIA|NVCC|CUBLAS|CUPY|NUMBA_CUDA)(?!.*(TOKEN|KEY|SECRET|PASS))")
_DRIVER = Path("/proc/driver/nvidia/version")


@dataclass(frozen=True)
class Record:
    folder: Path
    report: Json  # of the first test that has a fault
    test: Test
    settings: Settings
    command: Sequence[str]
    commit: str | None
    driver: str | None
    environment: dict[str, str]


def save_record(folder: Path, tests: Sequence[Test], settings: Settings) -> None:
    describe = ["git", "describe", "--always", "--abbrev=12", "--dirty", "--exclude=*"]
    commit = shutil.which("git") and tools.attempt(describe, settings.root).stdout.strip()
    driver = re.search(r"\d{3}\.[\d.]+", _DRIVER.read_text()) if _DRIVER.exists() else None
    record = {
        "version": VERSION,
        "command": ["kbisect", *sys.argv[1:]],
        "directory": settings.directory,
        "build": settings.build,
        "timeout": settings.timeout,
        "tests": [asdict(test) for test in tests],
        "commit": commit or None,
        "driver": driver and driver[0],
        "environment": {
            name: value for name, value in sorted(os.environ.items()) if _CUDA_VARIABLE.match(name)
        },
    }
    (folder / "run.json").write_text(json.dumps(record, indent=2, default=str) + "\n")
    (state_folder(settings.directory) / "last").write_bytes(os.fsencode(folder))


def last_run(start: Path) -> Path:
    for folder in (start, *start.parents):
        if (pointer := state_path(folder) / "last").is_file():
            return Path(os.fsdecode(pointer.read_bytes()))
    raise CannotJudge("there is no run to report on. First: kbisect run TEST")


def load_record(folder: Path) -> Record:
    run, document = (
        _read(folder / "run.json", "version", VERSION),
        _read(folder / "report.json", "schema", SCHEMA),
    )
    try:
        faulty = [
            each
            for each in zip(document.get("tests", [document]), run["tests"], strict=True)
            if each[0]["cause"]
        ]
        if not faulty:
            raise CannotJudge(f"the run in {folder} found nothing wrong, so there is nothing to report")
        report, test = faulty[0]
        settings = Settings(Path(run["directory"]), "cpu", run["build"], timeout=run["timeout"])
        return Record(
            folder,
            report,
            _test(**test),
            settings,
            run["command"],
            run["commit"],
            run["driver"],
            run["environment"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise CannotJudge(
            f"the run in {folder} is damaged ({error!r}). Make it again with `kbisect run`."
        ) from None


def _read(path: Path, key: str, newest: int) -> Json:
    if not path.is_file():
        raise CannotJudge(f"{path.parent} is not the folder of a `kbisect run`: it has no {path.name}")
    try:
        content = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise CannotJudge(f"{path} is damaged: {error}") from None
    if not isinstance(version := content.get(key, newest), int):
        raise CannotJudge(f"{path} is damaged: its {key} is not a number")
    if version > newest:
        raise CannotJudge(f"{path} is from a newer kbisect")
    return content


def _test(program: str, directory: str, **rest: Any) -> Test:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in rest.items()
    }
    return Test(Path(program), directory=Path(directory), **fields)
