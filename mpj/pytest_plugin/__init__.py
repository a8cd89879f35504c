"""Private: the code behind `@pytest.mark.mpj`. It may import `api` and all below that, but not `cli`."""

import pytest

IN_RANK = pytest.StashKey[bool]()  # in the config of a pytest that runs inside a rank
