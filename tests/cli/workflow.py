"""The GitHub Actions job of docs/ci.md."""

import re

import yaml
from support import TESTS

_TEXT = re.search(r"```yaml\n(.*?)```", (TESTS.parent / "docs/ci.md").read_text(), re.S)[1]
STEPS = {
    step.get("name") or step["uses"].partition("@")[0]: step
    for step in yaml.safe_load(_TEXT)["jobs"]["kbisect"]["steps"]
}
