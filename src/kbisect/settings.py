"""What the user asked of a run."""

from dataclasses import dataclass
from pathlib import Path

from kbisect.project.tree import project_root
from kbisect.tools import DEFAULT_BUILD_TIMEOUT

DEFAULT_TIMEOUT = 600.0
DEFAULT_RUNS = 20
DEFAULT_CONFIDENCE = 0.99
DEFAULT_JOBS = 8


@dataclass(frozen=True)
class Settings:
    directory: Path
    device: str = "auto"
    build: str | None = None
    patches: tuple[Path, ...] = ()
    out: Path | None = None
    timeout: float = DEFAULT_TIMEOUT
    apply: bool = False
    schedule: str | None = None
    seed: int = 0
    runs: int = DEFAULT_RUNS
    confidence: float = DEFAULT_CONFIDENCE
    screen: bool = True
    slurm: str | None = None  # sbatch's options
    jobs: int = DEFAULT_JOBS
    python: str | None = None
    build_timeout: float = DEFAULT_BUILD_TIMEOUT  # for one build, or one file that kbisect compiles

    @property
    def root(self) -> Path:
        return project_root(self.directory)
