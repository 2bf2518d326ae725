"""Runs the node tests of the onnx package through planish.onnx_backend."""

import warnings

import numpy as np
import onnx
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

import planish
from planish import onnx_backend

GENERAL = "passes"
SPECIALIZED = "specialised"
RANDOM = "random"
INEXACT = "inexact"
REFUSED = "refused"

# These expect NumPy's own rounding errors, in complex64 and float16. They do not count as passing, and are held to the
# absolute error that ONNX Runtime has on them.
ROUNDING_ERRORS = {"dft_inverse": 2e-5, "dft_inverse_opset19": 2e-5, "attention_4d_causal_fp16_expanded": 5e-4}


def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in loader.load_model_tests(kind="node")}


def as_numpy(value):
    if isinstance(value, list):
        return [as_numpy(element) for element in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(expected, actual, rtol, atol):
    """ONNX's own comparison, which would pass over a sequence that is too short and fail on None."""
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for wanted, got in zip(expected, actual, strict=True):
            assert_same(wanted, got, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], rtol, atol)


def outcome(case):
    """How the case goes, and why if it is refused. A wrong result raises."""
    # These expect the very numbers that NumPy's generator drew, so only the type and shape can be held to them.
    is_random = any(node.op_type in ("Bernoulli", "RandomUniformLike") for node in case.model.graph.node)
    name = case.name.removeprefix("test_")
    try:
        prepared = onnx_backend.prepare(case.model, threads=1)
        results = [list(prepared.run(as_numpy(list(inputs)))) for inputs, _ in case.data_sets]
    except planish.Error as error:
        return REFUSED, str(error)
    for (_, outputs), actual in zip(case.data_sets, results, strict=True):
        expected = as_numpy(list(outputs))
        if is_random:
            assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
        else:
            assert_same(expected, actual, case.rtol, ROUNDING_ERRORS.get(name, case.atol))
    if is_random or name in ROUNDING_ERRORS:
        return RANDOM if is_random else INEXACT, ""
    return SPECIALIZED if prepared.session.specialized_inputs else GENERAL, ""
