"""The arithmetic is the model's: whatever is folded, fused or rewritten, and whether or not a size is fixed."""

import math

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime


def run(net, *outputs, feeds=None, **options):
    session = package.InferenceSession(net.model(*outputs).SerializeToString(), threads=1, **options)
    return session.run(None, feeds or net.feeds)


def expected(net, *outputs):
    return list(run_onnxruntime(net.model(*outputs).SerializeToString(), net.feeds).values())


def positions(net, length):
    """1, 2, 3... as many as the input has elements."""
    count = net.op("Add", net.op("Size", net.input(length)), np.int64(1))
    return net.op("Cast", net.op("Range", np.int64(1), count, np.int64(1)), to=TensorProto.FLOAT)


@pytest.mark.parametrize("length", ["n", 200])
def test_position_buckets_as_in_t5(check, length):
    net = Net(n=200)
    scaled = net.op("Div", net.op("Log", net.op("Div", positions(net, length), f32(8))), f32(math.log(16)))
    buckets = net.op("Cast", net.op("Mul", scaled, f32(8)), to=TensorProto.INT64)
    assert run(net, buckets)[0][[15, 31, 63, 127]].tolist() == [2, 4, 6, 8]
    check(net, buckets)


def test_a_fixed_size_takes_every_decision_as_a_free_one_does():
    def decisions(length):
        net = Net(n=3000)
        x = net.op("Div", positions(net, length), f32(100))
        functions = [net.op(name, x) for name in ("Log", "Exp", "Tanh", "Sin", "Erf", "Sigmoid")]
        functions += [net.op("Pow", x, f32(0.3)), net.op("CumSum", x, np.int64(0)), net.op("ReduceSum", x)]
        halves = [net.op("Cast", y, to=TensorProto.FLOAT16) for y in functions]
        # The factor is a power of two, and so large that the last bit decides.
        return run(net, *halves, *(net.op("Floor", net.op("Mul", y, f32(2**30))) for y in functions))

    for fixed, free in zip(decisions(3000), decisions("n"), strict=True):
        np.testing.assert_array_equal(fixed, free)


def test_a_fixed_size_gives_the_sines_of_large_angles_that_a_free_one_does():
    def sines(length):
        net = Net(n=1500)
        angles = net.op("Mul", net.op("Exp", net.op("Div", positions(net, length), f32(1000))), f32(1000))
        return run(net, net.op("Sin", angles))[0]

    np.testing.assert_allclose(sines(1500), sines("n"), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.float64])
@pytest.mark.parametrize("count", [5, 100])
def test_folded_chains_have_the_bits_of_computed_ones(dtype, count):
    def results(is_input):
        net, outputs = Net(), []
        values = np.abs(net.random(count, scale=30)).astype(dtype)
        start = net.input(values=values)
        for _ in range(12):
            x = start if is_input else net.op("Identity", values)
            for name in net.rng.choice(["Add", "Sub", "Mul", "Div", "Floor", "Sqrt", "CumSum", "Cast"], 5):
                if name == "Cast":
                    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
                    x = net.op("Cast", net.op("Cast", x, to=TensorProto.FLOAT), to=to)
                elif name in ("Floor", "Sqrt"):
                    x = net.op(name, net.op("Abs", x))
                else:
                    x = net.op(name, x, np.int64(0) if name == "CumSum" else np.array(net.rng.uniform(0.1, 9), dtype))
            outputs.append(x)
        return run(net, *outputs)

    for folded, computed in zip(results(False), results(True), strict=True):
        assert folded.tobytes() == computed.tobytes()


LARGE = np.array([[300, 3, -2, 1]], np.float16)


def moved(net, x):
    x = net.op("Transpose", net.op("Concat", x, x, axis=0))
    x = net.op("Pad", net.op("Gather", x, np.int64([0]), axis=1), np.int64([0, 0, 0, 1]))
    return net.op("Transpose", net.op("Slice", x, [0], [1], [1]))


def scattered(net, x):
    return net.op("ScatterElements", np.zeros_like(LARGE), np.int64([[0, 1, 2, 3]]), x, axis=1)


def branched(net, x):
    sides = [net.body(), net.body()]
    then, otherwise = (side.returning(side.op(name, x)) for side, name in zip(sides, ("Abs", "Neg"), strict=True))
    return net.op("If", net.input(values=np.array(True)), then_branch=then, else_branch=otherwise)


def looped(net, x):
    body = net.body(i=(TensorProto.INT64, []), go=(TensorProto.BOOL, []), v=(TensorProto.FLOAT16, [1, 4]))
    graph = body.returning(body.op("Identity", "go"), body.op("Neg", "v"))
    return net.op("Loop", net.input(values=np.array(2)), np.array(True), x, body=graph)


BETWEEN = {
    "nothing": lambda net, x: x,
    "moves": moved,
    "scatter": scattered,
    "if": branched,
    "loop": looped,
    "where": lambda net, x: net.op("Where", np.array(True), x, LARGE),
    "pow": lambda net, x: net.op("Pow", x, np.float16(1.0)),
    "gemm": lambda net, x: net.op("Gemm", x, np.eye(4, dtype="f2")),
    "matmul": lambda net, x: net.op("MatMul", x, np.eye(4, dtype="f2")),
    "cumsum": lambda net, x: net.op("CumSum", x, np.int64(0)),
    "batch_norm": lambda net, x: net.op(
        "BatchNormalization", x, *np.float16([[1] * 4, [0] * 4, [0] * 4, [1] * 4]), epsilon=0.0
    ),
    "cast_to_its_own_type": lambda net, x: net.op("Cast", x, to=TensorProto.FLOAT16),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_a_square_beyond_f16_survives_until_the_output(planish, between):
    net = Net()
    x = net.input(values=LARGE)
    y = net.op("Sqrt", BETWEEN[between](net, net.op("Mul", x, x)))
    np.testing.assert_array_equal(run(net, y)[0], np.abs(LARGE), strict=True)
    np.savez(planish.folder / "inputs.npz", **net.feeds)
    planish("verify", net.save(planish.folder / "model.onnx", y), "--inputs=inputs.npz")


def test_the_models_own_cast_rounds():
    net = Net()
    x = net.input(values=f32([1.0001, 70000]))
    y = net.op("Cast", net.op("Abs", net.op("Cast", x, to=TensorProto.FLOAT16)), to=TensorProto.FLOAT)
    assert run(net, y)[0].tolist() == [1, np.inf]


def test_arrays_of_f16_round_after_each_operation_even_when_fused():
    x = package.array(LARGE)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(np.asarray(package.sqrt(x * x)), np.sqrt(LARGE * LARGE))
        np.testing.assert_array_equal(package.compile(lambda x: (x * x).T / 8, [x])(LARGE), (LARGE * LARGE).T / 8)


MAGIC = f32(12582912)
WEIGHTS = f32([[0.7, 1.1], [-0.2, -0.3], [0, 0]])
AFTER_A_PRODUCT = {
    "an infinite scale": (WEIGHTS, [("Mul", f32(np.inf))]),
    "an infinite scale in one channel": (WEIGHTS, [("Mul", f32([np.inf, 2]))]),
    "rounding by a large number": (WEIGHTS, [("Add", MAGIC), ("Add", -MAGIC)]),
    "the same after a bias": (WEIGHTS, [("Add", f32([0.4, 0.4])), ("Add", MAGIC), ("Sub", MAGIC)]),
    "the same around a scale": (WEIGHTS, [("Add", MAGIC), ("Mul", f32(3)), ("Sub", MAGIC * 3)]),
    "a weight that the scale would overflow": (WEIGHTS + f32([[0], [0], [3e38]]), [("Mul", f32([8, 8]))]),
    "a scale that would make the weights subnormal": (WEIGHTS * f32(1e-10), [("Mul", f32(1e-33))]),
}


@pytest.mark.parametrize("case", AFTER_A_PRODUCT)
def test_constants_after_a_product_are_folded_only_where_that_is_harmless(case):
    weights, steps = AFTER_A_PRODUCT[case]
    net = Net()
    y = net.op("MatMul", net.input(values=f32([[3, 1, 0]]) / np.abs(weights[0, 0] / f32(0.7))), weights)
    for name, operand in steps:
        y = net.op(name, y, operand)
    np.testing.assert_allclose(run(net, y)[0], expected(net, y)[0], rtol=1e-6)


def test_exact_keeps_each_rounding_after_a_product():
    net = Net()
    x, weights = (net.rng.integers(-9, 9, shape).astype("f4") for shape in ((7, 33), (33, 40)))
    scale, shift = net.random(40), net.random(40)
    y = net.op("Add", net.op("Mul", net.op("Add", net.op("MatMul", net.input(values=x), weights), shift), scale), shift)
    np.testing.assert_array_equal(run(net, y, exact=True)[0], (x @ weights + shift) * scale + shift)


def test_exact_multiplies_dequantised_tensors_as_floats(planish):
    net = Net()
    x = net.op("DequantizeLinear", net.input(values=np.ones((4, 32), "u1")), f32(0.1), np.uint8(3))
    y = net.op("MatMul", x, net.op("DequantizeLinear", np.ones((32, 32), "i1"), f32(0.3)))
    path = net.save(planish.folder / "model.onnx", y)

    def operators(*options):
        planish("compile", path, "-o", "model.so", "--target=x86-64-v4-vnni", *options)
        return [step["operators"] for step in planish.json("inspect", "model.so")["steps"]]

    assert operators() == ["matmul + sub + cast + mul"]
    assert operators("--exact") == ["cast + sub + cast + mul", "matmul"]


@pytest.mark.parametrize("peak_of", ["itself", "another", "another axis"])
def test_a_logarithm_of_summed_exponentials(check, peak_of):
    net = Net()
    a = net.input(values=f32([[0, 1], [3, -9]]))
    b = net.input(values=f32([[0, 1, 17], [0, 1, 25]]))
    peak = net.op("ReduceMax", b if peak_of == "another" else a, [0 if peak_of == "another axis" else 1])
    check(net, net.op("Log", net.op("ReduceSum", net.op("Exp", net.op("Sub", a, peak)), [1])))


@pytest.mark.parametrize("offset", [-95, 86])
def test_attention_divides_by_a_sum_that_has_no_normal_reciprocal(offset):
    net = Net()
    scores = net.op("MatMul", net.input(values=net.random(2, 9, 8, scale=0.01)), net.input(2, 8, 9))
    powers = net.op("Exp", net.op("Add", scores, f32(offset)))
    y = net.op("MatMul", net.op("Div", powers, net.op("ReduceSum", powers, [-1])), net.input(2, 9, 8))
    assert_close({"y": run(net, y)[0]}, {"y": run(net, y, exact=True)[0]}, 1e-6)


CONVOLUTIONS = {
    "large": (32, 44, 30, 3, {}),
    "deep": (256, 256, 7, 3, {}),
    "middling": (128, 130, 14, 3, {}),
    "strided": (64, 64, 41, 3, {"strides": [2, 2]}),
    "dilated": (64, 64, 32, 3, {"dilations": [2, 2]}),
    "5x5": (32, 32, 21, 5, {}),
    "stem": (3, 64, 60, 7, {"strides": [2, 2]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_nan_and_infinity_reach_only_the_outputs_that_read_them(agree, name):
    channels, filters, side, taps, attributes = CONVOLUTIONS[name]
    net = Net()
    image = net.random(1, channels, side, side)
    image[0, 1, 0, 1], image[0, 2, side // 2, side - 2], image[0, 0, side - 1, side // 2] = np.nan, np.inf, -np.inf
    y = net.conv(net.input(values=image), channels, filters, (taps, taps), pads=[taps // 2] * 4, **attributes)
    assert "Winograd" in agree(net, y).graph_json
