import os

import pytest

import planish
from support import gpus

os.environ.setdefault("PLANISH_NVRTC", gpus.NVRTC)


def targets():
    """OpenCL, which CI has on its CPU; or the one that a stand-in serves; or all that have a device."""
    if "PLANISH_REAL_GPUS" in os.environ:
        return sorted({device.name.partition(":")[0] for device in planish.devices()})
    return [os.environ.get("PLANISH_STAND_IN", "opencl")]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.gpu) for name in targets()])
def target(request):
    return request.param
