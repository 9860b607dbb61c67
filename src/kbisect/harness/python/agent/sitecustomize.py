"""Python runs this at its start, since kbisect puts this folder first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

if "KBISECT_AGENT" in os.environ:
    import _kbisect

    _kbisect.start()

# The user's own sitecustomize is hidden by this one.
_others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (_spec := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _spec.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
