"""The node tests of the onnx package: a sample of them, or with PLANISH_ALL_CASES all."""

import pytest

import planish
from support import gpus, node_tests

SHARES = 64


@pytest.mark.parametrize("share", range(SHARES if gpus.RUNS_ALL_CASES else 1))
def test_node_tests_go_as_on_a_cpu(target, share):
    cases = dict(sorted(node_tests.load_cases().items())[share::SHARES])
    # An array keeps CUDA's context, which would be made anew for each model.
    _array = planish.DeviceArray.empty([1], "float32", device=target)
    assert node_tests.lost(node_tests.read_results(), node_tests.outcomes(cases, target)) == {}
