"""The operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import pytest

import planish as package
from support.nets import Net, assert_close, f32, run_onnxruntime

MASKS = {
    "none": None,
    "lengths": np.int32([7, 4]),
    "ends and starts": np.int32([7, 6, 0, 1]),
    "keys": np.int32([[1] * 7, [1] * 5 + [0] * 2]),
    "pairs": np.int32(np.arange(2 * 7 * 7).reshape(2, 7, 7) % 3 != 1),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention(agree, mask):
    net = Net()
    weights, bias = net.random(16, 40, scale=0.3), net.random(40)
    given = None if MASKS[mask] is None else net.input(values=MASKS[mask])
    operands = net.input(2, 7, 16), weights, bias, given, None, net.input(2, 2, 7, 7)
    agree(net, net.microsoft("Attention", *operands, num_heads=2, qkv_hidden_sizes=[16, 16, 8]))


def test_attention_with_a_past(agree):
    net = Net(length=3, past=4)
    x, past = net.input(2, "length", 16), net.input(2, 2, 2, "past", 8)
    operands = x, net.random(16, 48, scale=0.3), net.random(48), None, past
    outputs = net.microsoft("Attention", *operands, num_heads=2, unidirectional=1, results=2)
    agree(net, *outputs, others=[{x: net.random(2, 1, 16), past: net.random(2, 2, 2, 30, 8)}])


@pytest.mark.parametrize("mask", ["none", "lengths", "keys"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(agree, causal, mask):
    net = Net()
    given = None if MASKS[mask] is None else net.input(values=MASKS[mask])
    fresh = [net.input(2, 3, 16) for _ in range(3)]
    operands = *fresh, net.random(48), given, net.input(1, 2, 3, 7), net.input(2, 2, 4, 8), net.input(2, 2, 4, 8)
    agree(net, *net.microsoft("MultiHeadAttention", *operands, num_heads=2, unidirectional=causal, results=3))


def test_cross_attention_on_cached_heads(agree):
    net = Net()
    operands = net.input(2, 3, 16), net.input(2, 2, 9, 8), net.input(2, 2, 9, 8)
    agree(net, net.microsoft("MultiHeadAttention", *operands, num_heads=2, scale=0.2))


def rotary_tables(net, pairs):
    angles = net.random(64, pairs)
    return np.cos(angles), np.sin(angles)


@pytest.mark.parametrize("packed", [False, True], ids=["apart", "packed"])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}, {"local_window_size": 3, "softcap": 1.5}],
    ids=str,
)
def test_group_query_attention(agree, attributes, packed):
    net = Net(batch=1, length=5, past=0)
    widths = [128] if packed else [64, 32, 32]
    fresh = [net.input("batch", "length", width) for width in widths]
    cache = [net.input("batch", 2, "past", 16) for _ in range(2)]
    last, total = net.input("batch", values=np.int32([4])), net.input(values=np.array(5, np.int32))
    operands = *fresh, *[None] * 2 * packed, *cache, last, total, *rotary_tables(net, 8)
    outputs = net.microsoft("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, results=3, **attributes)

    def step(batch, length, past):
        feeds = {name: net.random(batch, length, width) for name, width in zip(fresh, widths, strict=True)}
        feeds |= {name: net.random(batch, 2, past, 16) for name in cache}
        return feeds | {last: np.full(batch, past + length - 1, np.int32), total: np.array(past + length, np.int32)}

    agree(net, *outputs, others=[step(2, 1, 9), step(1, 4, 6)])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 32), (2, 2, 5, 16)], ids=str)
@pytest.mark.parametrize("positions", [np.array([3]), np.arange(10).reshape(2, 5)], ids=["offset", "each"])
def test_rotary_embedding(agree, positions, shape, interleaved):
    net = Net()
    operands = net.input(*shape), net.input(values=positions), *rotary_tables(net, 4)
    attributes = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 8}
    agree(net, net.microsoft("RotaryEmbedding", *operands, **attributes))


def test_layer_norms(agree):
    net = Net(n=5)
    x, skip = net.input(2, "n", 24), net.input(2, "n", 24)
    gain, shift, bias = (net.random(24) for _ in range(3))
    outputs = ["a", "", "", "a_sum"], ["b", "", "", "b_sum"]
    net.microsoft("SkipLayerNormalization", x, skip, gain, shift, bias, epsilon=1e-5, outputs=outputs[0])
    net.microsoft("SkipSimplifiedLayerNormalization", x, skip, gain, bias, epsilon=1e-5, outputs=outputs[1])
    agree(net, "a", "a_sum", "b", "b_sum", net.op("SimplifiedLayerNormalization", x, gain, epsilon=1e-5))


def test_embed_layer_norm(agree):
    net = Net()
    ids, segments = (net.input(values=net.rng.integers(0, count, (2, 7), np.int32)) for count in (30, 2))
    tables = net.random(30, 8), net.random(12, 8), net.random(2, 8), net.random(8), net.random(8)
    agree(net, *net.microsoft("EmbedLayerNormalization", ids, segments, *tables, MASKS["keys"], results=3))


def test_activations_and_fused_products(agree):
    net = Net()
    x, image, bias = net.input(3, 6, 24), net.input(1, 3, 8, 8), net.random(24)
    agree(
        net,
        *(net.microsoft(name, x) for name in ("Gelu", "FastGelu", "QuickGelu")),
        *(net.microsoft(name, x, bias) for name in ("BiasGelu", "FastGelu")),
        net.microsoft("FusedMatMul", x, x, transB=1, alpha=0.3),
        net.microsoft("FusedMatMul", x, x, transBatchA=1, transBatchB=1, transA=1),
        net.microsoft("FusedGemm", net.input(4, 5), net.random(5, 24), bias, activation="Tanh"),
        net.microsoft("FusedConv", image, net.random(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 2.0]),
    )


def test_dynamically_quantised_products(agree):
    net = Net()
    # Seven bits, because ONNX Runtime's sums saturate on CPUs without VNNI.
    weights = net.rng.integers(-64, 64, (32, 10), np.int8)
    codes = net.input(values=net.rng.integers(0, 256, (5, 32), np.uint8))
    scales, bias = net.random(10), net.random(10)
    agree(
        net,
        net.microsoft("DynamicQuantizeMatMul", net.input(5, 32), weights, scales, np.int8([3] * 10), bias),
        net.microsoft("MatMulIntegerToFloat", codes, weights, f32(0.1), scales, np.uint8(9), None, bias),
    )


def query_groups(net, queries, keys, values, *more, **attributes):
    fresh = (net.input(values=x.reshape(2, 4, -1)) for x in (queries, keys, values))
    operands = *fresh, None, None, np.int32([3, 3]), np.int32(4), *more
    return net.microsoft("GroupQueryAttention", *operands, num_heads=2, kv_num_heads=1, results=3, **attributes)


@pytest.mark.parametrize("attributes", [{"causal": 0}, {"smooth_softmax": -1}, {"smooth_softmax": 1}], ids=str)
def test_the_softmax_of_group_query_attention(agree, attributes):
    net = Net()
    agree(net, *query_groups(net, net.random(2, 4, 32), net.random(2, 4, 16), net.random(2, 4, 16), **attributes))


def test_group_query_attention_with_norms(tmp_path):
    """ONNX Runtime's CPU kernel lacks the norms, so it is given operands that NumPy has normalised."""
    net, plain = Net(), Net()
    queries, keys, values, gains = (
        net.random(2, 4, 2, 16),
        net.random(2, 4, 16),
        net.random(2, 4, 16),
        net.random(2, 16),
    )
    outputs = query_groups(net, queries, keys, values, *[None] * 7, *gains, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    queries = queries / np.sqrt((queries**2).mean(-1, keepdims=True) + 0.5) * gains[0]
    keys = keys / np.sqrt((keys**2).mean(-1, keepdims=True) + 2) * gains[1]
    oracle = plain.save(tmp_path / "plain.onnx", *query_groups(plain, queries, keys, values))
    actual = package.compile(net.save(tmp_path / "model.onnx", *outputs)).run(net.feeds)
    assert_close(actual, run_onnxruntime(oracle, plain.feeds))


def test_unidirectional_attention_to_more_keys_than_queries(agree):
    net = Net(n=3)
    x = net.input(1, "n", 16)
    y = net.microsoft("MultiHeadAttention", x, net.input(1, 5, 16), net.input(1, 5, 16), num_heads=2, unidirectional=1)
    agree(net, y, others=[{x: net.random(1, 1, 16)}])
