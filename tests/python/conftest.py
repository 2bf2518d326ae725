import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Seeded, and few: most examples compile a kernel. `--hypothesis-profile=deep` looks harder.
settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=150, derandomize=False)
if settings.get_current_profile_name() != "deep":
    settings.load_profile("quick")


@pytest.fixture
def fenced():
    """Copies an array up against a page that cannot be touched, since no sanitiser sees generated code."""

    def copy(values, at_end):
        page = mmap.PAGESIZE
        room = -(-values.nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for fence in (0, page + room):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
        start = page + (room - values.nbytes if at_end else 0)
        placed = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
        placed[...] = values
        return placed

    return copy
