"""The scrubber for what the running command was given."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from kbisect.model import Test
from kbisect.report.privacy.scrubber import Scrubber
from kbisect.support.folders import project_root


def command_scrubber(tests: Sequence[Test] = ()) -> Scrubber:
    context = click.get_current_context()
    given = context.params  # with what stands in kbisect.toml
    return Scrubber(
        project_root(Path.cwd()),
        Path.cwd(),
        arguments=context.meta.get("test_arguments") or given.get("arguments", ()),
        commands=[given.get("build"), given.get("slurm"), shlex.join(given.get("launcher", ()))],
        tests=tests,
    )
