"""TODO"""

import pytest

IN_RANK = pytest.StashKey[bool]()  # in the config of a pytest that runs inside a rank
