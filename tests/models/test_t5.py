"""T5's encoder rounds its relative positions down at whole numbers, and its squares overflow f16."""

import numpy as np
import onnx
import pytest

import planish as package
from bench.pretrained import MODELS, t5_feeds
from support.nets import assert_close, run_onnxruntime

pytestmark = [pytest.mark.models, pytest.mark.parametrize("name", ["t5_encoder", "t5_encoder_dynamo"])]

FEEDS = t5_feeds(1, 128)
FIXED = {name: feed.shape for name, feed in FEEDS.items()}


def error_of(actual, expected):
    (actual,), (expected,) = actual.values(), expected.values()
    return np.abs(actual.astype("f4") - expected).max() / np.abs(expected).max()


def verify(planish, path):
    np.savez(planish.folder / "inputs.npz", **FEEDS)
    planish("verify", path, "--inputs=inputs.npz", *(f"--shape={name}=1x128" for name in FEEDS))


def test_a_fixed_length_gives_what_a_free_one_does(planish, name):
    path = MODELS[name].path()
    expected = run_onnxruntime(path, FEEDS)
    for shape in (FIXED, {}):
        actual = package.compile(path, shape=shape).run(FEEDS)
        print(name, "fixed" if shape else "free", error_of(actual, expected))
        assert_close(actual, expected, 3e-4)
    verify(planish, path)


def test_f16_is_as_close_as_in_onnxruntime(planish, name):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    source, path = MODELS[name].path(), planish.folder / "half.onnx"
    onnx.save(convert_float_to_float16(onnx.load(source)), path)
    expected = run_onnxruntime(source, FEEDS)
    theirs = error_of(run_onnxruntime(path, FEEDS), expected)
    for shape in (FIXED, {}):
        ours = error_of(package.compile(path, shape=shape).run(FEEDS), expected)
        print(name, "fixed" if shape else "free", ours, "against ONNX Runtime's", theirs)
        assert ours <= 3 * theirs
    verify(planish, path)
