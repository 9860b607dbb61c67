"""The nouns that every part of kbisect shares. They do no I/O."""

from kbisect.model.diagnoses import *
from kbisect.model.hazards import *
from kbisect.model.kernels import *
from kbisect.model.observations import *
from kbisect.model.places import *
from kbisect.model.repairs import *
from kbisect.model.reports import *
from kbisect.model.tests import *
from kbisect.model.variants import *
