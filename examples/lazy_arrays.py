"""Lazy arrays: compute, save, load, and turn a function into a native library."""

import tempfile
from pathlib import Path

import numpy as np

import planish as pl

pl.random.seed(0)
weights = pl.random.normal((64, 10), scale=0.1)
bias = pl.linspace(-1, 1, 10)


def classify(x: pl.array) -> pl.array:
    centred = x - x.mean(axis=1, keepdims=True)
    return pl.softmax(pl.tanh(centred) @ weights + bias, axis=1)


# Nothing runs until a value is needed. Then neighbouring element-wise operations become one kernel.
x = pl.random.uniform(shape=(4, 64))
scores = classify(x)
print("classes:", scores.argmax(axis=1))
np.testing.assert_allclose(np.asarray(scores).sum(axis=1), 1, rtol=1e-6)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    # Loading reads only the header. Each array is read when it is evaluated.
    pl.save_safetensors(folder / "layer", {"weights": weights, "bias": bias}, metadata={"classes": "10"})
    layer, metadata = pl.load(folder / "layer.safetensors", return_metadata=True)
    assert pl.array_equal(layer["weights"], weights)
    assert metadata == {"classes": "10"}

    # The arrays that the function uses become the library's weights.
    pl.compile(classify, [x]).export(folder / "classify.so")
    outputs = pl.load_module(folder / "classify.so").run({"x": np.asarray(x)})
    np.testing.assert_allclose(outputs["output"], scores, rtol=1e-5)
