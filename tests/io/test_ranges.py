"""A conversion never turns a number into infinity or NaN."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import planish as package


@pytest.mark.parametrize(
    ("source", "target", "largest", "too_large"),
    [
        ("f4", "f16", 65519, 65520),
        ("f8", "f16", 65519.999999, 65520),
        (ml_dtypes.bfloat16, "f16", 65280, 65536),
        ("f4", "bf16", 3.39e38, 3.4e38),
        ("f8", "f32", 3.4028235e38, 1e39),
        ("f4", "f8e4m3", 464, 465),
        ("f2", "f8e4m3", 448, np.inf),
        ("f4", "f8e5m2", 61439, 61440),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_value_converts_and_the_next_is_refused(
    planish, tmp_path, source, target, largest, too_large, sign
):
    values = np.ones(300_000, source)
    values[:2] = np.nan, sign * largest
    save_file({"w": values}, tmp_path / "in")
    planish("convert", "in", "good.safetensors", "--dtype", target)
    values[-1] = sign * too_large
    save_file({"w": values}, tmp_path / "in")
    message = planish.error("convert", "in", "bad.safetensors", "--dtype", target)
    assert f"in: tensor 'w': the value {float(values[-1]):.9g} is too large for {target}" in message
    assert {path.name for path in tmp_path.iterdir()} == {"in", "good.safetensors"}


def test_an_infinity_stays_one(planish, tmp_path):
    np.save(tmp_path / "in.npy", np.float32([-np.inf, 1, np.inf, np.nan]))
    planish("convert", "in.npy", "out.npy", "--dtype", "f16")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), np.load(tmp_path / "in.npy"))


def test_quantised_values(planish, tmp_path):
    np.savez(tmp_path / "in.npz", w=np.full((2, 32), 2**20, "f4"))
    assert "tensor 'w': cannot quantise values as large as 1048576" in planish.error(
        "convert", "in.npz", "out.gguf", "--quantize", "q4_0"
    )
    planish("convert", "in.npz", "out.gguf", "--quantize", "q8_0")
    assert "too large for f16" in planish.error("convert", "out.gguf", "out.npz", "--dtype", "f16")


@pytest.mark.parametrize("value", [[1.0, 1e300], 1e300, [1e300j], np.array([1, 1e300j])], ids=repr)
@pytest.mark.filterwarnings("ignore:overflow")
def test_python_saves_nothing_as_infinity(tmp_path, value):
    with pytest.raises(package.Error, match=r"'w': the value 1e\+300 is too large"):
        package.savez(tmp_path / "out", w=value)
    assert not list(tmp_path.iterdir())


def test_python_loads_nothing_as_infinity(tmp_path):
    np.save(tmp_path / "in.npy", np.array([1e300j]))
    with pytest.raises(package.Error, match="too large"):
        package.eval(package.load(tmp_path / "in.npy"))
