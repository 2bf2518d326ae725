"""Single ONNX nodes with their inputs: a few for each operator and opset, and the schemas that they follow."""

import dataclasses
import functools
from collections import defaultdict

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from support import node_tests
from support.nets import f32

MICROSOFT = "com.microsoft"
OLDEST_OPSET = 7


@dataclasses.dataclass(frozen=True)
class Call:
    """An input is an array, a list of them for a sequence, or None if it is left out."""

    op_type: str
    inputs: tuple
    attributes: dict
    outputs: tuple = (True,)
    opset: int = 20
    domain: str = ""
    has_free_sizes: bool = False

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def with_attribute(self, name, value):
        """None removes the attribute."""
        others = {key: each for key, each in self.attributes.items() if key != name}
        return self.but(attributes=others if value is None else others | {name: value})

    def with_input(self, position, value):
        inputs = [*self.inputs, *[None] * (position + 1 - len(self.inputs))]
        inputs[position] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        return self.but(inputs=tuple(inputs))

    def model(self):
        """The model and its feeds. Small lists of i64 are constants, as exporters write axes and sizes."""
        names = ["" if value is None else f"x{i}" for i, value in enumerate(self.inputs)]
        outputs = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(self.outputs)]
        node = helper.make_node(self.op_type, names, outputs, "subject", domain=self.domain)
        for name, value in self.attributes.items():
            kind = AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        graph = helper.make_graph([node], "test", [], [helper.make_empty_tensor_value_info(y) for y in outputs if y])
        feeds = {}
        for name, value in zip(names, self.inputs, strict=True):
            if isinstance(value, list):
                element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
                graph.input.append(helper.make_tensor_sequence_value_info(name, element, [None] * value[0].ndim))
                feeds[name] = value
            elif name and value.dtype in (np.int64, np.int32) and value.ndim < 2:
                graph.initializer.append(numpy_helper.from_array(value, name))
            elif name:
                element = helper.np_dtype_to_tensor_dtype(value.dtype)
                shape = [f"n{size}" if self.has_free_sizes and size > 1 else size for size in value.shape]
                graph.input.append(helper.make_tensor_value_info(name, element, shape))
                feeds[name] = value
        opsets = [helper.make_opsetid("", self.opset), *[helper.make_opsetid(self.domain, 1)] * bool(self.domain)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

    def __str__(self):
        def described(x):
            return (
                "" if x is None else "sequence" if isinstance(x, list) else str(x.tolist() if x.size < 9 else x.shape)
            )

        shown = {name: "..." if hasattr(value, "ByteSize") else value for name, value in self.attributes.items()}
        return f"{self.domain} {self.op_type} {self.opset} {shown} ({', '.join(map(described, self.inputs))})".strip()


@dataclasses.dataclass(frozen=True)
class Attribute:
    kind: int
    default: object
    description: str


@dataclasses.dataclass(frozen=True)
class Schema:
    attributes: dict
    inputs: tuple
    optional_inputs: tuple
    is_variadic: bool


def plain(attribute):
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value


@functools.cache
def runtime_schemas():
    return {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}


@functools.cache
def schema_of(domain, op_type, opset):
    """ONNX's own, or else ONNX Runtime's, which does not tell which inputs are optional."""
    is_standard = onnx.defs.has(op_type, opset, domain)
    schema = onnx.defs.get_schema(op_type, opset, domain) if is_standard else runtime_schemas()[domain, op_type]
    attributes = {}
    for name, attribute in sorted(schema.attributes.items()):
        default = AttributeProto.FromString(attribute._default_value)
        attributes[name] = Attribute(
            int(attribute.type), plain(default) if default.type else None, attribute.description
        )
    options = [str(each.option) for each in schema.inputs]
    optional = tuple(i for i, option in enumerate(options) if "Optional" in option)
    names = tuple(each.name for each in schema.inputs)
    return Schema(attributes, names, optional, is_standard and any("Variadic" in option for option in options))


def schema_for(call):
    return schema_of(call.domain, call.op_type, call.opset)


def in_opset(call, opset):
    """The same call as an older opset spells it, or None. Attributes that did not exist are dropped."""
    new, old = schema_for(call), schema_of(call.domain, call.op_type, opset)
    attributes = {name: value for name, value in call.attributes.items() if name in old.attributes}
    inputs = list(call.inputs)
    if new.inputs != old.inputs and new.is_variadic:
        return None
    if len(new.inputs) != len(old.inputs):
        given = {name: value for name, value in zip(new.inputs, inputs, strict=False) if value is not None}
        renamed = dict(zip(old.inputs, new.inputs[:1], strict=False))
        inputs = [given.pop(renamed.get(name, name), None) for name in old.inputs]
        for name, value in given.items():
            attribute = {"K": "k", "constant_value": "value"}.get(name, name)
            if attribute not in old.attributes:
                return None
            kind = old.attributes[attribute].kind
            numbers = value.astype(float if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS) else int).ravel()
            attributes[attribute] = numbers.tolist() if kind >= AttributeProto.FLOATS else numbers[0].item()
    changed = call.but(inputs=(), attributes=attributes, opset=opset)
    for position, value in enumerate(inputs):
        changed = changed.with_input(position, value)
    return changed


def call_in(case):
    """The node of one of ONNX's tests, if it has only one and NumPy has its types."""
    graph, (inputs, outputs) = case.model.graph, (node_tests.as_numpy(list(side)) for side in case.data_sets[0])
    tensors = [np.asarray(x) for value in inputs + outputs for x in (value if isinstance(value, list) else [value])]
    if len(graph.node) != 1 or any(x.dtype.type.__module__ != "numpy" or x.dtype.kind not in "biuf" for x in tensors):
        return None
    if any(x.size > 20000 for x in tensors) or any(isinstance(x, list) and not x for x in inputs):
        return None
    node = graph.node[0]
    given = {
        value.name: x if isinstance(x, list) else np.asarray(x) for value, x in zip(graph.input, inputs, strict=True)
    }
    opset = next((each.version for each in case.model.opset_import if not each.domain), 20)
    attributes = {attribute.name: plain(attribute) for attribute in node.attribute}
    wanted = tuple(bool(name) for name in node.output)
    return Call(node.op_type, tuple(given.get(name) for name in node.input), attributes, wanted, opset, node.domain)


def other_calls():
    """For the operators that ONNX's tests lack, or have only with a few of their inputs."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return f32(rng.standard_normal(shape))

    def codes(dtype, *shape):
        # Seven bits, because ONNX Runtime's sums saturate on CPUs without VNNI.
        return rng.integers(0, 64, shape).astype(dtype)

    def microsoft(op_type, *inputs, results=1, **attributes):
        return Call(op_type, inputs, attributes, (True,) * results, domain=MICROSOFT)

    x, image, gain, bias = normal(2, 3, 16), normal(1, 2, 6, 7), normal(16), normal(16)
    tables = f32(np.cos(angles := normal(12, 8))), np.sin(angles)
    yield from (microsoft(name, x) for name in ("Gelu", "QuickGelu"))
    yield from (microsoft(name, x, bias) for name in ("BiasGelu", "FastGelu"))
    yield microsoft("FusedMatMul", normal(3, 3, 3), normal(3, 3, 3))
    yield microsoft("FusedGemm", normal(4, 4), normal(4, 4), normal(4), activation="Relu")
    slopes = {"activation_alpha": 0.3, "activation_beta": 0.4}
    yield microsoft("FusedGemm", normal(4, 4), normal(4, 4), normal(4), activation="HardSigmoid", **slopes)
    fused = {"activation": "LeakyRelu", "activation_params": [0.2], "strides": [1, 1], "pads": [0, 0, 0, 0]}
    yield microsoft("FusedConv", image, normal(2, 2, 3, 3), normal(2), normal(1, 2, 4, 5), **fused)
    yield microsoft("SkipLayerNormalization", x, normal(2, 3, 16), gain, bias, normal(16))
    yield microsoft("SkipSimplifiedLayerNormalization", x, normal(2, 3, 16), gain, bias)
    ids, words = np.int32([[1, 0, 4], [3, 1, 1]]), (normal(5, 16), normal(6, 16), normal(2, 16))
    yield microsoft("EmbedLayerNormalization", ids, ids % 2, *words, gain, bias, np.int32(ids > 0), ids, results=2)
    for name, value in ("QuantizeLinear", normal(3, 3)), ("DequantizeLinear", codes(np.uint8, 3, 3)):
        yield microsoft(name, value, f32([0.1, 0.2, 0.3]), np.uint8([9, 20, 30]), axis=0)
    weights, scales, zeros = codes(np.int8, 16, 5), normal(5), codes(np.int8, 5)
    yield microsoft("DynamicQuantizeMatMul", x, weights, scales, zeros, normal(5))
    yield microsoft(
        "MatMulIntegerToFloat", codes(np.uint8, 3, 16), weights, f32([0.1]), scales, np.uint8([9]), zeros, scales
    )
    packed = codes(np.uint8, 5, 2, 8) * 3, normal(10), codes(np.uint8, 5), np.int32(np.arange(32) % 2), normal(5)
    yield microsoft("MatMulNBits", normal(3, 32), *packed, K=32, N=5, block_size=16)
    yield microsoft("MatMulNBits", normal(3, 32), *packed[:3], K=32, N=5, block_size=16)
    yield microsoft("MatMulNBits", normal(3, 32), *packed[:2], None, packed[3], K=32, N=5, block_size=16)
    table = codes(np.uint8, 5, 16) * 3, ids, normal(5, 2), codes(np.uint8, 5, 1)
    yield microsoft("GatherBlockQuantized", *table, block_size=16)
    yield microsoft("RotaryEmbedding", normal(2, 3, 32), ids.astype(np.int64), *tables)
    yield microsoft(
        "RotaryEmbedding", normal(2, 2, 3, 32), np.array([2]), *tables, num_heads=2, rotary_embedding_dim=16
    )

    projection = x, normal(16, 48) / 4, normal(48)
    yield microsoft("Attention", *projection, np.int32([3, 2]), None, normal(2, 2, 3, 3), num_heads=2)
    keys = np.int32([[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]])
    yield microsoft("Attention", *projection, keys, normal(2, 2, 2, 2, 8), num_heads=2, results=2)
    past = normal(2, 2, 2, 8), normal(2, 2, 2, 8)
    fresh = normal(2, 3, 16), normal(2, 3, 16)
    yield microsoft(
        "MultiHeadAttention", x, *fresh, normal(48), keys, normal(1, 2, 3, 5), *past, num_heads=2, results=3
    )
    yield microsoft("MultiHeadAttention", x, normal(2, 5, 16), normal(2, 5, 16), normal(48), keys, num_heads=2)
    yield microsoft("MultiHeadAttention", x[:, :1], normal(2, 2, 5, 8), normal(2, 2, 5, 8), num_heads=2)
    for before in 0, 2:
        cache = (normal(1, 1, before, 16), normal(1, 1, before, 16))
        lengths = np.int32([before + 2]), np.array(before + 3, np.int32)
        first = normal(1, 3, 32), normal(1, 3, 16), normal(1, 3, 16), *cache, *lengths, *tables
        heads = {"num_heads": 2, "kv_num_heads": 1, "results": 3}
        yield microsoft("GroupQueryAttention", *first, **heads)
        extras = np.array([[4, 1, 7]]), normal(1, 2, 3, before + 3), normal(2)
        yield microsoft("GroupQueryAttention", *first, *extras, do_rotary=1, **heads)
        yield microsoft("GroupQueryAttention", *first, *[None] * 5, gain, normal(16), do_rotary=1, **heads)

    yield Call("SimplifiedLayerNormalization", (x, gain), {})
    yield Call("GroupNormalization", (normal(2, 4, 3), normal(2), normal(2)), {"num_groups": 2}, opset=18)
    yield Call("Affine", (x,), {"alpha": 2.0}, opset=9)
    yield Call("ScaledTanh", (x,), {"alpha": 2.0, "beta": 0.5}, opset=9)
    yield Call("MeanVarianceNormalization", (image,), {}, opset=8)
    yield Call("MaxRoiPool", (image, f32([[0, 1, 0.5, 5, 4.5]])), {"pooled_shape": [2, 2]})
    yield Call("Upsample", (image,), {"scales": [1.0, 1.0, 1.5, 2.0]}, opset=7)
    yield Call("Resize", (image, f32([1, 1, 0.6, 1.7])), {}, opset=10)
    yield Call("Resize", (normal(1, 1, 9, 11), None, f32([1, 1, 0.6, 1.7])), {"mode": "linear"})
    yield Call("Multinomial", (normal(2, 3),), {})
    for name in "RandomNormal", "RandomUniform":
        yield from (Call(name, (), {"shape": [2, 3]}), Call(name + "Like", (x,), {}))
    yield Call("SequenceEmpty", (), {})
    yield Call("Optional", (x,), {})
    yield Call("SequenceConstruct", (x, x), {})
    yield Call("SequenceLength", ([x, -x],), {})
    yield from (Call(name, ([x, -x], np.array(0)), {}) for name in ("SequenceAt", "SequenceErase"))
    yield Call("ConcatFromSequence", ([x, -x],), {"axis": 1})
    windows = {"strides": [2, 2], "pads": [1, 0, 0, 1], "dilations": [1, 1]}
    for name in "Conv", "ConvTranspose":
        yield Call(name, (image, normal(2, 2, 3, 2), normal(2)), windows)
    for name, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        for count, direction in (1, "forward"), (2, "bidirectional"):
            weights = normal(count, 4 * gates, 16) / 4, normal(count, 4 * gates, 4), normal(count, 8 * gates)
            memory = (normal(count, 3, 4), normal(count, 12)) if name == "LSTM" else ()
            inputs = x, *weights, np.int32([2, 1, 2]), normal(count, 3, 4), *memory
            yield Call(name, inputs, {"hidden_size": 4, "direction": direction}, (True, True))


@functools.cache
def calls():
    """By domain and operator, then by opset: one for each version of the operator from opset 7 on."""
    recorded = node_tests.read_results()
    cases = [case for name, case in sorted(node_tests.load_cases().items()) if recorded[name][1] != node_tests.REFUSED]
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].add(max(schema.since_version, OLDEST_OPSET))
    found = defaultdict(lambda: defaultdict(list))
    for call in filter(None, [*map(call_in, cases), *other_calls()]):
        key = call.domain, call.op_type
        older = [opset for opset in versions[key] if opset <= call.opset and not call.domain]
        for opset in sorted(older) or [call.opset]:
            if spelled := in_opset(call, opset) if call.opset >= OLDEST_OPSET else call.but(opset=OLDEST_OPSET):
                found[key][opset].append(spelled)
    return {key: dict(sorted(found[key].items())) for key in sorted(found)}
