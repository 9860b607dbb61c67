"""What `--help` shows of the settings. It imports nothing, so that help is quick."""

DEFAULT_TIMEOUT = 600.0
DEFAULT_BUILD_TIMEOUT = 3600.0
DEFAULT_RUNS = 20
DEFAULT_CONFIDENCE = 0.99
DEFAULT_JOBS = 8

SCHEDULES = ("ascending", "descending", "random", "lockstep", "deferred")
