"""Defaults and limits. It imports nothing, so that `--help` is quick."""

DEFAULT_TIMEOUT = 600.0
DEFAULT_BUILD_TIMEOUT = 3600.0
DEFAULT_RUNS = 20
DEFAULT_CONFIDENCE = 0.99
DEFAULT_JOBS = 8
DEBUGGER_SLOWDOWN = 3  # an unoptimised test under gdb gets this many time-outs

SCHEDULES = ("ascending", "descending", "random", "lockstep", "deferred")
