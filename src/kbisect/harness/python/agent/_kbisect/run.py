"""What kbisect asks of this process, and the folder for the answers."""

import json
import os
from pathlib import Path
from typing import NoReturn

WANTS_PTX = "KBISECT_RUN" in os.environ
GENERATED_CODE = os.environ.get("TORCHINDUCTOR_CACHE_DIR", os.devnull) + os.sep
# A fork reads these afresh, so none is to be imported by its name.
FOLDER = Path(os.environ["KBISECT_AGENT"])
SEED = os.environ.get("KBISECT_TIME") if WANTS_PTX else None
# These are for the test's own process, not for those that it starts.
WATCHES_SCRIPT = os.environ.pop("KBISECT_SCRIPT", None)
COMPLAINT = os.environ.pop("KBISECT_COMPLAINT", None)  # the pattern of the printed line that is the failure


def write(name: str, content: object) -> None:
    (draft := FOLDER / f"draft-{os.getpid()}").write_text(json.dumps(content))
    draft.replace(FOLDER / f"{name}.json")


def note_obstacle(reason: str) -> None:
    """Why the test cannot be judged, if it goes on to launch no kernel."""
    write("obstacle", reason)


def give_up(reason: str) -> NoReturn:
    note_obstacle(reason)
    os._exit(125)
