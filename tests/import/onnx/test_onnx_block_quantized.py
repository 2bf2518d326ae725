"""Weights that are quantised by blocks, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime, run_planish

COLUMNS = 37


def packed(codes, bits):
    """Rows of codes as rows of bytes, from the lowest bits on."""
    in_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % in_byte)])
    return (codes.reshape(*codes.shape[:-1], -1, in_byte) << bits * np.arange(in_byte)).sum(-1).astype(np.uint8)


class Layer:
    """The operands of a MatMulNBits, and the matrix [N, K] that its definition makes of them."""

    def __init__(self, net, bits=4, block=32, depth=96, zeros=None, scale_type=np.float32, columns=COLUMNS, g_idx=None):
        blocks = -(-depth // block)
        codes = net.rng.integers(0, 1 << bits, (columns, blocks * block))
        points = np.full((columns, blocks), 1 << (bits - 1))
        self.zeros = None
        if zeros == "packed":
            points = net.rng.integers(0, 1 << bits, points.shape)
            self.zeros = packed(points, bits)
        if zeros == "float":
            points = self.zeros = (points + net.random(columns, blocks)).astype(scale_type)
        self.codes = packed(codes, bits).reshape(columns, blocks, -1)
        self.scales = net.random(columns, blocks, scale=2.0**-bits).astype(scale_type)
        self.g_idx = g_idx
        block_of = np.arange(depth) // block if g_idx is None else g_idx
        self.matrix = (f32(codes[:, :depth]) - f32(points)[:, block_of]) * f32(self.scales)[:, block_of]
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.net = net

    def __call__(self, x, bias=None, **more):
        operands = x, self.codes, self.scales, self.zeros, self.g_idx, bias
        return self.net.microsoft("MatMulNBits", *operands, **self.attributes, **more)


def relative_error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def test_matmul_n_bits(agree):
    net = Net(batch=2, length=70)
    outputs = []
    for bits, block, depth, zeros in [
        (4, 16, 70, "packed"),
        (4, 32, 96, "float"),
        (8, 64, 70, "packed"),
        (2, 128, 256, None),
    ]:
        layer = Layer(net, bits, block, depth, zeros)
        outputs.append(layer(net.input("batch", "length", depth), net.random(COLUMNS)))
    one_row, no_rows = ({name: x[:1, :count] for name, x in net.feeds.items()} for count in (1, 0))
    agree(net, *outputs, others=[one_row, no_rows])


def test_weights_reach_the_product_unrounded(tmp_path):
    """A row of the identity picks out weights, which must have every bit. ONNX Runtime lacks most of these forms."""
    net = Net()
    identity = net.input(values=np.eye(544, dtype=np.float32)[[0, 15, 16, 300, 511, 512, 543]])
    forms = [(2, 16, "packed", np.float32), (8, 512, "float", ml_dtypes.bfloat16), (4, 48, None, np.float16)]
    layers = [Layer(net, bits, block, 544, zeros, scale_type) for bits, block, zeros, scale_type in forms]
    results = package.compile(net.save(tmp_path / "m.onnx", *(layer(identity) for layer in layers))).run(net.feeds)
    for result, layer in zip(results.values(), layers, strict=True):
        np.testing.assert_array_equal(result, net.feeds[identity] @ layer.matrix.T)


def test_half_floats(tmp_path):
    net = Net()
    x = net.input(values=net.random(3, 64).astype(np.float16))
    layer = Layer(net, depth=64, zeros="packed", scale_type=np.float16)
    path = net.save(tmp_path / "m.onnx", layer(x, net.random(COLUMNS).astype(np.float16)))
    assert_close(package.compile(path).run(net.feeds), run_onnxruntime(path, net.feeds), 2e-3)


def test_level_four_rounds_like_onnx_runtime_unless_exact(planish):
    net = Net()
    x = net.input(9, 256)
    layers = [Layer(net, 4, 16, 256), Layer(net, 4, 128, 256, "packed"), Layer(net, 8, 128, 256, "packed")]
    path = net.save(planish.folder / "m.onnx", *(layer(x, accuracy_level=4) for layer in layers))
    theirs, ours = run_onnxruntime(path, net.feeds), run_planish(planish, path, net.feeds)
    exact = {name: net.feeds[x] @ layer.matrix.T for name, layer in zip(theirs, layers, strict=True)}
    for name, wanted in exact.items():
        assert 1e-4 < relative_error(ours[name], wanted) < 1.15 * relative_error(theirs[name], wanted)
    assert_close(run_planish(planish, path, net.feeds, "--exact"), exact)
    planish("verify", path)


def test_int8_reports_the_products_that_it_rounds(planish):
    net = Net()
    path = net.save(planish.folder / "m.onnx", Layer(net, 4, 32, 64)(net.input(3, 64)))
    np.savez(planish.folder / "samples.npz", **{name: x[None] for name, x in net.feeds.items()})
    report = planish.json("compile", path, "-o", "m.so", "--precision=int8", "--calibrate=samples.npz")
    assert report["error"]["narrow_products"] == 1


def test_g_idx_is_followed(agree, tmp_path):
    net = Net()
    x = net.input(3, 70)
    in_order = np.int32(np.arange(70) // 16)
    orders = [in_order, net.rng.permutation(in_order), net.rng.integers(0, 5, 70, np.int32)]
    layers = [Layer(net, 4, 16, 70, "packed", g_idx=g_idx) for g_idx in orders]
    path = net.save(tmp_path / "m.onnx", *(layer(x, accuracy_level=4) for layer in layers))
    results = package.compile(path).run(net.feeds)
    assert_close(results, {name: net.feeds[x] @ layer.matrix.T for name, layer in zip(results, layers, strict=True)})


def test_weights_that_arrive_with_the_run(agree):
    net = Net()
    layer = Layer(net, depth=70, zeros="packed")
    layer.codes = net.input(values=layer.codes)
    agree(net, layer(net.input(3, 70)))


def test_blocks_stay_at_their_size_and_can_be_packed_again(planish):
    def save(name, seed):
        net = Net(opset=21, seed=seed)
        table = Layer(net, depth=256, columns=128, zeros="packed")
        table.codes, table.scales, table.zeros = map(net._operand, (table.codes, table.scales, table.zeros))
        rows = net.op("Reshape", table.codes, np.int64([128, -1]))
        ids = net.input(values=np.int64([5, 127]))
        x = net.microsoft("GatherBlockQuantized", rows, ids, table.scales, table.zeros, block_size=32)
        codes = net.rng.integers(-8, 8, (256, 256)).astype(ml_dtypes.int4)
        x = net.op("MatMul", x, net.op("DequantizeLinear", codes, net.random(8, 256), axis=0, block_size=32))
        x = Layer(net, depth=256, columns=256, g_idx=net.rng.permutation(np.int32(np.arange(256) // 32)))(x)
        return net.save(planish.folder / name, table(x)), net.feeds

    path, feeds = save("first.onnx", 0)
    assert planish.json("compile", path, "-o", "m.so")["weight_bytes"] < 1.05 * path.stat().st_size
    assert_close(run_planish(planish, "m.so", feeds), run_onnxruntime(path, feeds))
    other, _ = save("second.onnx", 1)
    planish("pack", other, "--for", "m.so", "-o", "second.params")
    assert_close(run_planish(planish, "m.so", feeds, "--params", "second.params"), run_onnxruntime(other, feeds))


def test_gather_block_quantized(check):
    net = Net(opset=21)
    ids = net.input(values=np.int64([[0, -1, 4], [40, -41, 17]]))

    def table(element, shape, gather_axis=0, axis=1, block=16, zeros=False, bits=4):
        blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
        lowest = -8 if element == ml_dtypes.int4 else 0
        codes, points = (net.rng.integers(lowest, lowest + (1 << bits), each) for each in (shape, blocks))
        codes, points = (packed(x, bits) if element == np.uint8 else x.astype(element) for x in (codes, points))
        axes = {"gather_axis": gather_axis, "quantize_axis": axis}
        operands = codes, ids, net.random(*blocks), points if zeros else None
        return net.microsoft("GatherBlockQuantized", *operands, block_size=block, bits=bits, **axes)

    check(
        net,
        table(np.uint8, (40, 48), zeros=True),
        table(np.uint8, (40, 64), block=32, bits=2),
        table(np.uint8, (40, 2, 48), axis=2, zeros=True),
        table(ml_dtypes.int4, (40, 35), zeros=True),
        table(ml_dtypes.uint4, (40, 32)),
        table(ml_dtypes.uint4, (40, 3), axis=0, zeros=True),
        table(ml_dtypes.int4, (20, 40, 3), gather_axis=1, axis=0),
        table(ml_dtypes.float8_e4m3fn, (40, 32)),
    )


def test_dequantize_linear_by_blocks(agree):
    net = Net(opset=21)
    x = net.input(2, 3, 64)
    signed, zeros = (net.rng.integers(-8, 8, (rows, COLUMNS)).astype(ml_dtypes.int4) for rows in (64, 4))
    first = net.op("DequantizeLinear", signed, net.random(4, COLUMNS), zeros, axis=0, block_size=16)
    unsigned = net.rng.integers(0, 256, (64, 64), np.uint8)
    second = net.op("DequantizeLinear", unsigned, net.random(64, 2), axis=1, block_size=32)
    agree(
        net,
        first,
        net.op("MatMul", x, first),
        net.op("MatMul", x, second),
        net.op("Gemm", net.input(3, 64), second, transB=1),
    )


def test_q4_0_is_the_same_matrix_as_four_bit_blocks(tmp_path):
    """The gguf package's Q4_0 and MatMulNBits describe the same numbers, in another order of nibbles."""
    net = Net()
    blocks = quants.quantize(net.random(COLUMNS, 64), GGMLQuantizationType.Q4_0).reshape(COLUMNS, 2, 18)
    layer = Layer(net, depth=64)
    layer.scales = blocks[..., :2].copy().view(np.float16)[..., 0]
    layer.codes = packed(np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1), 4)
    path = net.save(tmp_path / "m.onnx", layer(net.input(values=np.eye(64, dtype=np.float32))))
    (result,) = package.compile(path).run(net.feeds).values()
    np.testing.assert_array_equal(result.T, quants.dequantize(blocks.reshape(COLUMNS, -1), GGMLQuantizationType.Q4_0))


def test_each_row_chooses_its_experts(planish):
    net = Net(opset=29, tokens=70)
    weights, choices = net.random(5, 24, COLUMNS), net.rng.choice([0, 3, 3, 3, 4], (70, 2))
    x = net.input("tokens", 24)
    y = net.op("GroupedMatMul", x, weights, net.input("tokens", 2, values=choices))
    path = net.save(planish.folder / "m.onnx", y)
    assert_close(run_planish(planish, path, net.feeds), {y: np.einsum("tk,tekn->ten", net.feeds[x], weights[choices])})
    assert "by expert" in planish("verify", path, "--inputs", "inputs.npz", "--json").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [({"K": 64}, "last axis of A"), ({"bits": 8}, "packed codes do not fit"), ({"bits": 3}, "'bits'")],
)
def test_operands_that_do_not_fit(tmp_path, change, message):
    net = Net()
    layer = Layer(net)
    layer.attributes |= change
    with pytest.raises(package.Error, match=message):
        package.compile(net.save(tmp_path / "m.onnx", layer(net.input(3, 96))))
