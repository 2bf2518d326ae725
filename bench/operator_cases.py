"""The cases of `make bench-operators`: each operator at a size that a real model has."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import float16, float32, float64, int8, int32, int64, uint8, uint32
from onnx import GraphProto, TensorProto, helper, numpy_helper

from bench.operator_model import (
    MICROSOFT,
    Case,
    Free,
    Operand,
    case,
    distinct,
    flags,
    given,
    integers,
    normal,
    stored,
    uniform,
    weights,
)

# The operators that ONNX Runtime knows too, but that have no case, by reason.
NO_CASE = {
    "is folded while compiling": "Constant BlackmanWindow HammingWindow HannWindow MelWeightMatrix",
    "reads no elements": "Shape Size SequenceLength SequenceEmpty OptionalHasElement",
    "only names tensors, which Identity and ConcatFromSequence then copy": (
        "Optional OptionalGetElement SequenceAt SequenceErase SequenceInsert"
    ),
    "is timed in the case of SequenceConstruct": "ConcatFromSequence",
    "fails to load in ONNX Runtime, which has no kernel for the Swish in it": "SwiGLU",
    "is a Loop around its body": "SequenceMap",
}

N, T, SIDE = Free(1), Free(256), Free(56)
TOKENS = (N, T, 768)  # A transformer's activations.
MAP = (N, 64, SIDE, SIDE)  # A convolutional network's.
DEEP = (N, 512, Free(14), Free(14))
PICTURE = (N, 3, Free(480), Free(640))
SCORES = (N, 12, T, T)
LOGITS = (Free(8), 32000)
CLASSES = (N, 21, Free(128), Free(128))  # A segmentation's logits.
X, IMAGE, GAIN = normal(*TOKENS), normal(*MAP), stored(normal(768))


def elementwise() -> Iterator[Case]:
    unary = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish
        Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tanh ThresholdedRelu"""
    yield from (case(name, "", X) for name in unary.split())
    yield from (case(name, "", uniform(-0.99, 0.99, *TOKENS)) for name in ("Acos", "Asin", "Atanh", "Tan"))
    yield from (case(name, "", uniform(1, 100, *TOKENS)) for name in ("Acosh", "Log", "Sqrt"))
    yield from (case(name, "", X, alpha=2.0, beta=0.5).but(opset=9) for name in ("Affine", "ScaledTanh"))
    yield case("Swish", "", X).but(opset=24)
    yield case("Gelu", "tanh", X, approximate="tanh")
    yield from (case(name, "f64", normal(*TOKENS, dtype=float64)) for name in ("Exp", "Tanh"))
    yield case("Clip", "", X, float32(0), float32(6))
    yield case("PRelu", "", IMAGE, weights(64, 1, 1))
    binary = "Add Sub Mul Div Min Max Equal Greater GreaterOrEqual Less LessOrEqual"
    yield from (case(name, "", X, X) for name in binary.split())
    yield from (case(name, "of three", X, X, X) for name in ("Sum", "Mean"))
    yield case("Add", "a bias", X, GAIN)
    yield case("Add", "f16", *[normal(*TOKENS, dtype=float16)] * 2).but(tolerance=1e-3)
    yield case("Mul", "by channel", IMAGE, normal(N, 64, 1, 1))
    yield case("Mul", "rows of 3", normal(N, Free(480), Free(640), 3), weights(3))
    positive = uniform(0.1, 10, *TOKENS)
    yield from (case("Pow", f"to {power}", positive, float32(power)) for power in (2, 0.5, 2.2))
    yield case("Pow", "to a tensor", positive, X)
    yield case("Mod", "f32", normal(*TOKENS, scale=100), positive, fmod=1)
    for dtype in int32, int64:
        a, b = integers(-9999, 9999, *TOKENS, dtype=dtype), integers(1, 99, *TOKENS, dtype=dtype)
        yield from (case(name, dtype.__name__, a, b) for name in ("Add", "Div", "Mod"))
    words, mask = integers(0, 2**31, *TOKENS, dtype=uint32), flags(0.5, *TOKENS)
    yield from (case(name, "", words, words) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"))
    yield case("BitwiseNot", "", words)
    yield case("BitShift", "", words, uint32(3), direction="RIGHT")
    yield case("BitCast", "", X, to=TensorProto.INT32).but(opset=26)
    yield from (case(name, "", mask, mask) for name in ("And", "Or", "Xor"))
    yield case("Not", "", mask)
    yield case("Where", "", mask, X, X)
    yield case("Where", "a mask of scores", flags(0.5, N, 1, T, T), normal(*SCORES), float32(-1e4))
    pairs = (
        (float32, float16),
        (float16, float32),
        (float32, int32),
        (int64, float32),
        (uint8, float32),
        (float32, bool),
    )
    for source, to in pairs:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(to))
        yield case("Cast", f"{source.__name__} to {to.__name__}", integers(0, 200, *TOKENS, dtype=source), to=element)
    yield case("CastLike", "", X, float64(0))
    yield from (case(f"{MICROSOFT}.{name}", "", X) for name in ("Gelu", "QuickGelu"))
    yield from (case(f"{MICROSOFT}.{name}", "", X, GAIN) for name in ("BiasGelu", "FastGelu"))


def reductions() -> Iterator[Case]:
    for name in "Sum", "Mean", "Max":
        yield case(f"Reduce{name}", "last axis", X, [-1])
        yield case(f"Reduce{name}", "tokens", X, [1])
        yield case(f"Reduce{name}", "planes", normal(*DEEP), [2, 3])
    yield case("ReduceSum", "all", X)
    yield case("ReduceSum", "channels", IMAGE, [1])
    yield case("ReduceSum", "rows of 4", normal(Free(50000), 4), [1])
    yield case("ReduceSum", "columns of 4", normal(Free(50000), 4), [0])
    yield case("ReduceSum", "int64", integers(0, 2, *TOKENS), [-1])
    for name in "L1", "L2", "LogSum", "LogSumExp", "Min", "Prod", "SumSquare":
        yield case(f"Reduce{name}", "last axis", uniform(0.9, 1.1, *TOKENS), [-1])
    yield case("ArgMax", "logits", normal(*LOGITS), axis=-1)
    yield case("ArgMax", "channels", normal(*CLASSES), axis=1)
    yield case("ArgMax", "rows of 80", normal(Free(8400), 80), axis=1, select_last_index=1)
    yield case("ArgMin", "last axis", X, axis=-1)
    yield case("Hardmax", "", X)
    for name in "Softmax", "LogSoftmax":
        yield case(name, "scores", normal(*SCORES))
        yield case(name, "logits", normal(*LOGITS))
        yield case(name, "channels", normal(*CLASSES), axis=1)
    yield case("Softmax", "rows of 2", normal(Free(20000), 2))
    yield case("CumSum", "last axis", X, int64(-1))
    yield case("CumSum", "tokens", X, int64(1))
    yield case("CumSum", "int64, reversed", integers(0, 2, Free(32), Free(2048)), int64(1), reverse=1, exclusive=1)
    yield case("CumProd", "", uniform(0.9, 1.1, *TOKENS), int64(-1)).but(opset=26)
    for name in "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss":
        yield case(name, "", normal(T, 1000), integers(0, 1000, T))


def norms() -> Iterator[Case]:
    by_channel = stored(uniform(0.5, 2, 64))
    yield case("BatchNormalization", "", IMAGE, *[by_channel] * 4)
    yield case("InstanceNormalization", "", IMAGE, by_channel, by_channel)
    yield case("GroupNormalization", "", IMAGE, by_channel, by_channel, num_groups=32)
    yield case("LayerNormalization", "", X, GAIN, GAIN)
    yield case("RMSNormalization", "", X, GAIN).but(opset=23)
    yield case("SimplifiedLayerNormalization", "", X, GAIN)
    yield case("LpNormalization", "", X)
    yield case("MeanVarianceNormalization", "", IMAGE)
    yield case("LRN", "", IMAGE, size=5)
    yield case(f"{MICROSOFT}.SkipLayerNormalization", "", X, X, GAIN, GAIN)
    yield case(f"{MICROSOFT}.SkipSimplifiedLayerNormalization", "", X, X, GAIN)
    ids, segments = (integers(0, count, N, T, dtype=int32) for count in (2000, 2))
    tables = (weights(rows, 768) for rows in (2000, 512, 2))
    yield case(f"{MICROSOFT}.EmbedLayerNormalization", "", ids, segments, *tables, GAIN, GAIN).but(results=2)


def moves() -> Iterator[Case]:
    yield from (case(name, "", X) for name in ("Identity", "Dropout", "Flatten"))
    yield case("Reshape", "", X, [0, 0, 12, 64])
    yield from (case(name, "", normal(1, T, 768), [0]) for name in ("Squeeze", "Unsqueeze"))
    yield case("Transpose", "a matrix", normal(Free(512), 768))
    yield case("Transpose", "heads", normal(N, T, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose", "keys", normal(N, T, 12, 64), perm=[0, 2, 3, 1])
    yield case("Transpose", "channels last", IMAGE, perm=[0, 2, 3, 1])
    yield case("Transpose", "channels first", normal(N, SIDE, SIDE, 64), perm=[0, 3, 1, 2])
    yield case("Transpose", "to pixels", normal(*PICTURE), perm=[0, 2, 3, 1])
    yield case("Transpose", "from bytes", integers(0, 256, N, *PICTURE[2:], 3, dtype=uint8), perm=[0, 3, 1, 2])
    yield case("Concat", "channels", IMAGE, IMAGE, axis=1)
    yield case("Concat", "rows of 2", *[normal(Free(50000), 2)] * 2, axis=1)
    yield case("Split", "last axis", X, axis=-1, num_outputs=3).but(results=3)
    yield case("Slice", "half of each row", X, [0], [384], [2])
    yield case("Slice", "every other pixel", IMAGE, [0, 0], [9999, 9999], [2, 3], [2, 2])
    yield case("Slice", "reversed", X, [-1], [-9999], [2], [-1])
    yield from (
        case("Pad", mode, IMAGE, [0, 0, 1, 1] * 2, mode=mode) for mode in ("constant", "reflect", "edge", "wrap")
    )
    yield case("CenterCropPad", "", normal(*PICTURE), [224, 224], axes=[2, 3])
    yield case("Expand", "", normal(N, 1, T, T), [1, 12, 1, 1])
    yield case("Tile", "rows", normal(N, T, 64), [1, 1, 12])
    yield case("Tile", "whole", X, [4, 1, 1])
    yield from (case("DepthToSpace", mode, IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield case("SpaceToDepth", "", IMAGE, blocksize=2)
    yield case("Trilu", "", normal(*SCORES), upper=0)
    yield case("EyeLike", "", normal(Free(512), Free(512)))
    yield case("ConstantOfShape", "", given(np.array([256, 768])))
    yield case("Range", "", int64(0), given(np.array(100000)), int64(1))
    joined = helper.make_node("ConcatFromSequence", ["y0"], ["z"], axis=1)
    yield case("SequenceConstruct", "and concatenated", X, X).but(then=joined)
    yield case("SplitToSequence", "and concatenated", X, [256] * 3, axis=2).but(then=joined)


def indexing() -> Iterator[Case]:
    yield case("Gather", "embeddings", weights(4000, 768), integers(0, 4000, N, T))
    yield case("Gather", "last axis", X, integers(0, 768, Free(384)), axis=2)
    yield case("Gather", "elements", normal(Free(100000)), integers(0, 100000, Free(50000)))
    yield case("GatherElements", "last axis", X, integers(0, 768, *TOKENS), axis=2)
    yield case("GatherElements", "tokens", X, integers(0, 256, *TOKENS), axis=1)
    yield case("GatherND", "rows", normal(Free(64), Free(64), 256), integers(0, 64, Free(1000), 2))
    yield case("GatherND", "elements", normal(Free(512), Free(512)), integers(0, 512, Free(50000), 2))
    places, updates = integers(0, 768, N, T, 64), normal(N, T, 64)
    yield case("ScatterElements", "last axis", X, places, updates, axis=2)
    yield case("Scatter", "last axis", X, places, updates, axis=2).but(opset=10)
    edges = integers(0, 1000, Free(4000), 64), normal(Free(4000), 64)
    yield case("ScatterElements", "add", normal(Free(1000), 64), *edges, reduction="add")
    yield case("ScatterND", "rows", normal(Free(1000), 256), distinct(1000, Free(500), 1), normal(Free(500), 256))
    yield case("ScatterND", "elements", normal(Free(200000)), distinct(200000, Free(20000), 1), normal(Free(20000)))
    cache = normal(N, 8, Free(1024), 64), normal(N, 8, Free(16), 64), integers(0, 1000, N)
    yield case("TensorScatter", "", *cache).but(opset=24)
    yield case("OneHot", "", integers(0, 1000, T), int64(1000), np.array([0, 1], float32))
    yield case("ReverseSequence", "", normal(Free(100), Free(8), 256), integers(1, 100, Free(8)))
    yield from (case("NonZero", f"{share:.0%} true", flags(share, Free(512), Free(512))) for share in (0.01, 0.5))
    yield case("Compress", "rows", normal(Free(8400), 84), flags(0.3, Free(8400)), axis=0)
    yield case("Compress", "elements", normal(Free(200000)), flags(0.3, Free(200000)))
    yield case("Unique", "", integers(0, 5000, Free(20000))).but(results=4)
    yield case("Unique", "few values", integers(0, 20, Free(20000)))
    yield case("TopK", "50 of the logits", normal(*LOGITS), [50]).but(results=2)
    yield case("TopK", "2 of 64", normal(Free(2048), 64), [2]).but(results=2)
    yield case("TopK", "1000 of 20000", normal(N, Free(20000)), [1000]).but(results=2)
    detections = uniform(20, 200, N, Free(2000), 4), uniform(0, 1, N, 20, Free(2000))
    thresholds = np.array([[0.5], [0.9]], float32)
    yield case("NonMaxSuppression", "", *detections, [100], *thresholds, center_point_box=1)


def boxes(count: int, columns: int) -> Operand:
    """Corners in a map of 56 by 56, after a batch index of 0 if there are five columns."""
    low, high = [0, 0, 0, 28, 28][-columns:], [0, 24, 24, 55, 55][-columns:]
    return Operand((Free(count), columns), float32, lambda rng, size: rng.uniform(low, high, size))


def images() -> Iterator[Case]:
    same: dict[str, Any] = {"pads": [1] * 4}
    yield case("Conv", "3x3", IMAGE, weights(64, 64, 3, 3), weights(64), **same)
    yield case("Conv", "1x1", IMAGE, weights(128, 64, 1, 1))
    yield case("Conv", "depthwise", IMAGE, weights(64, 1, 3, 3), group=64, **same)
    yield case("Conv", "1-D", normal(N, 80, Free(500)), weights(256, 80, 3), pads=[1, 1])
    yield case("Conv", "3-D", normal(N, 16, *[Free(16)] * 3), weights(16, 16, 3, 3, 3), pads=[1] * 6)
    yield case(f"{MICROSOFT}.FusedConv", "", IMAGE, weights(64, 64, 3, 3), weights(64), activation="Relu", **same)
    yield case("ConvTranspose", "2x2", IMAGE, weights(64, 32, 2, 2), strides=[2, 2])
    yield case("ConvTranspose", "4x4", IMAGE, weights(64, 32, 4, 4), strides=[2, 2], **same)
    yield case("ConvTranspose", "1-D", normal(N, 128, Free(200)), weights(128, 64, 16), strides=[8], pads=[4, 4])
    yield case("ConvTranspose", "depthwise", IMAGE, weights(64, 1, 4, 4), strides=[2, 2], group=64, **same)
    yield case("CausalConvWithState", "", normal(N, 768, T), weights(768, 1, 4), GAIN).but(opset=27, results=2)
    small = Free(28), Free(28)
    yield case("DeformConv", "", normal(N, 64, *small), weights(64, 64, 3, 3), normal(N, 18, *small), **same).but(
        opset=22
    )
    for name in "MaxPool", "AveragePool", "LpPool":
        yield case(name, "3x3 by 2", IMAGE, kernel_shape=[3, 3], strides=[2, 2], **same)
    yield from (case(name, "2x2", IMAGE, kernel_shape=[2, 2], strides=[2, 2]) for name in ("MaxPool", "AveragePool"))
    yield case("MaxPool", "5x5 by 1", normal(*DEEP), kernel_shape=[5, 5], pads=[2] * 4)
    yield case("MaxPool", "with indices", IMAGE, kernel_shape=[2, 2], strides=[2, 2]).but(results=2)
    yield case("MaxUnpool", "", IMAGE, distinct(64 * 112 * 112, *MAP), kernel_shape=[2, 2], strides=[2, 2])
    yield from (case(f"Global{name}Pool", "", normal(*DEEP)) for name in ("Average", "Max", "Lp"))
    yield case("Col2Im", "", normal(N, 32 * 9, Free(56 * 56)), [56, 56], [3, 3], **same)
    for mode in "nearest", "linear", "cubic":
        yield case("Resize", f"{mode}, twice", IMAGE, None, np.array([1, 1, 2, 2], float32), mode=mode)
        yield case("GridSample", mode, IMAGE, uniform(-1.1, 1.1, N, SIDE, SIDE, 2), mode=mode)
    yield case("Resize", "linear, a picture", normal(*PICTURE), None, None, [1, 3, 224, 224], mode="linear")
    yield case("Resize", "nearest, from 720p", normal(N, 3, Free(720), Free(1280)), None, None, [1, 3, 224, 224])
    yield case("Upsample", "", IMAGE, np.array([1, 1, 2, 2], float32)).but(opset=9)
    yield case("GridSample", "a picture", normal(*PICTURE), uniform(-1, 1, N, Free(224), Free(224), 2))
    yield case("AffineGrid", "", normal(N, 2, 3), [1, 3, 224, 224])
    for label, ratio in ("2 samples", 2), ("adaptive", 0):
        regions = boxes(50, 4), integers(0, 1, Free(50))
        yield case("RoiAlign", label, IMAGE, *regions, output_height=7, output_width=7, sampling_ratio=ratio)
    yield case("MaxRoiPool", "", IMAGE, boxes(50, 5), pooled_shape=[7, 7])


def products() -> Iterator[Case]:
    heads, matrix = normal(N, 12, T, 64), weights(768, 768)
    yield case("MatMul", "weights", X, matrix)
    yield case("MatMul", "one row", normal(N, 768), matrix)
    yield case("MatMul", "scores", heads, normal(N, 12, 64, T))
    yield case("MatMul", "4x4 matrices", *[normal(Free(5000), 4, 4)] * 2)
    yield case("MatMul", "by a vector", X, normal(768))
    yield case("MatMul", "f64", normal(T, 256, dtype=float64), normal(256, 256, dtype=float64))
    yield case("Gemm", "", normal(T, 768), matrix, GAIN, transB=1)
    yield case(f"{MICROSOFT}.FusedGemm", "", normal(T, 768), matrix, GAIN, activation="Relu")
    yield case(f"{MICROSOFT}.FusedMatMul", "", heads, heads, transB=1, alpha=0.125)
    for equation, a, b in ("bhid,bhjd->bhij", heads, heads), ("btd,btd->bt", X, X), ("i,j->ij", normal(T), normal(768)):
        yield case("Einsum", equation, a, b, equation=equation)
    yield from (case("Det", f"{side}x{side}", normal(Free(count), side, side)) for count, side in ((2000, 3), (8, 32)))
    yield case("DFT", "1024 points", normal(Free(64), 1024, 1), onesided=1).but(tolerance=1e-3)
    yield case("STFT", "512 points", normal(N, Free(16000), 1), int64(160), weights(512)).but(tolerance=1e-3)


def quantized() -> Iterator[Case]:
    # Weights have seven bits, because ONNX Runtime's sums saturate on CPUs without VNNI.
    def codes(*shape: int) -> Operand:
        return stored(integers(-64, 64, *shape, dtype=int8))

    x, image = (integers(0, 256, *shape, dtype=uint8) for shape in (TOKENS, MAP))
    scale, zero, matrix = float32(0.02), uint8(128), codes(768, 768)
    for domain in "", f"{MICROSOFT}.":
        yield case(f"{domain}QuantizeLinear", "", X, scale, zero).but(steps=1)
        yield case(f"{domain}DequantizeLinear", "", x, scale, zero)
    by_channel = stored(uniform(0.01, 0.1, 64)), np.zeros(64, uint8)
    yield case("QuantizeLinear", "by channel", IMAGE, *by_channel).but(steps=1)
    yield case("DequantizeLinear", "by channel", image, *by_channel)
    yield case("DynamicQuantizeLinear", "", X).but(results=3, steps=1)
    yield case("MatMulInteger", "", x, matrix, zero)
    yield case("QLinearMatMul", "", x, scale, zero, matrix, scale, int8(0), float32(1), zero).but(steps=1)
    filters = codes(64, 64, 3, 3)
    yield case("ConvInteger", "", image, stored(integers(0, 128, 64, 64, 3, 3, dtype=uint8)), zero, pads=[1] * 4)
    yield case("QLinearConv", "", image, scale, zero, filters, scale, int8(0), float32(1), zero, pads=[1] * 4).but(
        steps=1
    )
    yield case(f"{MICROSOFT}.DynamicQuantizeMatMul", "", X, matrix, scale).but(tolerance=1e-3)
    yield case(f"{MICROSOFT}.MatMulIntegerToFloat", "", x, matrix, scale, scale, zero)
    blocks = stored(integers(0, 256, 768, 24, 16, dtype=uint8)), weights(768, 24)
    yield case(f"{MICROSOFT}.MatMulNBits", "", X, *blocks, K=768, N=768, block_size=32)
    table = stored(integers(0, 256, 4000, 384, dtype=uint8)), integers(0, 4000, N, T), weights(4000, 24)
    yield case(f"{MICROSOFT}.GatherBlockQuantized", "", *table, block_size=32)


def attention() -> Iterator[Case]:
    heads, angles = normal(N, 12, T, 64), [weights(512, 32)] * 2
    positions = given(np.arange(T), N, T)
    yield case("Attention", "causal", heads, heads, heads, is_causal=1).but(opset=23)
    yield case("RotaryEmbedding", "", heads, *angles, positions).but(opset=23)
    yield case("RotaryEmbedding", "interleaved", heads, *angles, positions, interleaved=1).but(opset=23)
    yield case(f"{MICROSOFT}.RotaryEmbedding", "", X, positions, *angles)
    yield case(f"{MICROSOFT}.Attention", "", X, weights(768, 2304), weights(2304), num_heads=12)
    yield case(f"{MICROSOFT}.MultiHeadAttention", "", X, X, X, num_heads=12)
    gates = uniform(-1, 0, N, T, 12), uniform(0, 1, N, T, 12)
    linear = case(
        "LinearAttention", "", *[normal(*TOKENS, scale=0.1)] * 3, None, *gates, q_num_heads=12, kv_num_heads=12
    )
    yield linear.but(opset=27, results=2)
    new, past = normal(N, 1, 256), normal(N, 4, Free(511), 64)
    lengths = given(np.array([511], int32), N), given(np.array(512, int32))
    step = normal(N, 1, 768), new, new, past, past, *lengths
    yield case(f"{MICROSOFT}.GroupQueryAttention", "a step", *step, num_heads=12, kv_num_heads=4).but(results=3)


def body(nodes: list[tuple[str, list[str], str]], inputs: dict[str, int], outputs: dict[str, int]) -> GraphProto:
    """A subgraph. A node is its operator, inputs and output. The dictionaries give element types, and all
    but floats are scalars."""
    graph = helper.make_graph([helper.make_node(op, x, [y]) for op, x, y in nodes], "body", [], [])
    for declared, types in (graph.input, inputs), (graph.output, outputs):
        for name, element in types.items():
            declared.append(helper.make_tensor_value_info(name, element, None if element == TensorProto.FLOAT else []))
    graph.initializer.append(numpy_helper.from_array(np.array(0.5, float32), "half"))
    return graph


def recurrences() -> Iterator[Case]:
    for name, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        for label, batch, count in ("batch 1", N, 1), ("batch 16, both ways", Free(16), 2):
            layer = weights(count, 128 * gates, 128), weights(count, 128 * gates, 128), weights(count, 256 * gates)
            direction = "forward" if count == 1 else "bidirectional"
            yield case(name, label, normal(Free(100), batch, 128), *layer, hidden_size=128, direction=direction)
    real, truth = TensorProto.FLOAT, TensorProto.BOOL
    decay = [("Mul", ["state", "half"], "kept"), ("Add", ["kept", "row"], "next"), ("Tanh", ["next"], "out")]
    scanned = body(decay, {"state": real, "row": real}, {"next": real, "out": real})
    yield case("Scan", "", normal(768), normal(T, 768), body=scanned, num_scan_inputs=1).but(results=2)
    steps = [("Identity", ["go"], "again"), ("Mul", ["state", "half"], "kept"), ("Cos", ["kept"], "next")]
    looped = body(steps, {"i": TensorProto.INT64, "go": truth, "state": real}, {"again": truth, "next": real})
    yield case("Loop", "", int64(100), True, normal(Free(8), 768), body=looped)
    then, otherwise = (body([(op, ["x1", "half"], op)], {}, {op: real}) for op in ("Mul", "Add"))
    yield case("If", "", flags(1), X, then_branch=then, else_branch=otherwise).but(captured=1)


def random_numbers() -> Iterator[Case]:
    cases = [case(name, "", shape=[256, 768]) for name in ("RandomNormal", "RandomUniform")]
    cases += [case(name, "", uniform(0, 1, *TOKENS)) for name in ("RandomNormalLike", "RandomUniformLike", "Bernoulli")]
    cases.append(case("Multinomial", "", normal(Free(64), 1000), sample_size=100))
    return (each.but(is_random=True) for each in cases)


def all_cases() -> list[Case]:
    families = elementwise, reductions, norms, moves, indexing, images, products, quantized, attention, recurrences
    return [each for family in (*families, random_numbers) for each in family()]
