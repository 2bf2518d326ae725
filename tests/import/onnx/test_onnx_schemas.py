"""Walks the schemas: each attribute and input of each operator's version is read, harmless, or refused by name."""

import re

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper

import planish
from support import node_tests, onnx_calls
from support.nets import Net, f32

# What may go unread in some call. The mutation test holds each to ONNX Runtime.
HARMLESS = {
    "Attention": {"rotary_embedding_dim"},
    "BatchNormalization": {"momentum"},
    "Dropout": {"ratio", "seed"},
    "EmbedLayerNormalization": {"mask_index_type"},
    "FusedGemm": {"activation_alpha", "activation_beta", "activation_gamma"},
    "Gemm": {"beta"},
    "GroupQueryAttention": {"kv_cache_bit_width", "qk_output", "rotary_interleaved"}
    | {"k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"},
    "LinearAttention": {"chunk_size"},
    "MaxPool": {"storage_order"},
    "Optional": {"type"},
    "Pad": {"value"},
    "RotaryEmbedding": {"is_packed_batching", "scale"},
    "SplitToSequence": {"keepdims"},
    "TopK": {"sorted"},
}
# ONNX Runtime's schemas give these defaults only in prose.
PROSE_DEFAULTS = {"do_rotary": 0, "interleaved": 0, "is_packed_batching": 0, "mask_filter_value": -10000.0}
PROSE_DEFAULTS |= {"past_present_share_buffer": 0, "rotary_embedding_dim": 0, "rotary_interleaved": 0, "softcap": 0.0}


def refusal(call):
    """Why the node is refused, or None. A last node is always refused, which saves compiling the model."""
    model, feeds = call.model()
    outputs = [output.name for output in model.graph.output]
    model.graph.node.append(helper.make_node("Identity", outputs[:1], ["last"], "sentinel", nonsense=1))
    model.graph.output[0].name = "last"
    with pytest.raises(planish.Error) as error:
        planish.InferenceSession(model.SerializeToString()).run(None, feeds)
    return None if "node 'sentinel'" in str(error.value) else str(error.value)


@pytest.fixture(scope="module")
def working():
    """For each version of each operator, the call with the most inputs and attributes among those that import."""
    found, failures = [], []
    for key, versions in onnx_calls.calls().items():
        for opset, calls in versions.items():
            ranked = sorted(calls, key=lambda call: -len(call.inputs) - len(call.attributes))
            found.append(next((call for call in ranked if refusal(call) is None), None))
            if not found[-1]:
                failures.append(f"{key} {opset}: {refusal(ranked[0])}")
    assert failures == []
    return found


def test_every_operator_has_a_call():
    sources = "".join(path.read_text() for path in (node_tests.ROOT / "src/import/onnx/ops").glob("*.cpp"))
    known = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()} | set(onnx_calls.runtime_schemas())
    imported = {(domain, name) for domain, name in known if f'"{f"{domain}.{name}".lstrip(".")}"' in sources}
    assert imported - set(onnx_calls.calls()) == set()


def test_each_attribute_is_read_or_refused_or_harmless(working):
    """Whatever reads an attribute objects to one of the wrong type."""
    for call in working:
        for name, attribute in onnx_calls.schema_for(call).attributes.items():
            is_text = attribute.kind in (AttributeProto.STRING, AttributeProto.STRINGS)
            why = refusal(call.with_attribute(name, 1 if is_text else "text"))
            assert f"'{name}'" in why if why else name in HARMLESS.get(call.op_type, ()), f"{name} of {call}: {why}"


def test_no_default_is_refused(working):
    for call in working:
        for name, attribute in onnx_calls.schema_for(call).attributes.items():
            default = attribute.default
            if default is None and call.domain == onnx_calls.MICROSOFT:
                default = PROSE_DEFAULTS.get(name)
            if default is not None and name not in call.attributes:
                assert refusal(call.with_attribute(name, default)) is None, f"{name} of {call}"


def test_an_unknown_attribute_or_input_is_refused(working):
    for call in working:
        assert "'novelty'" in (refusal(call.with_attribute("novelty", 0)) or ""), str(call)
        schema = onnx_calls.schema_for(call)
        if not schema.is_variadic:
            versions = onnx_calls.calls()[call.domain, call.op_type]
            count = max(len(onnx_calls.schema_for(calls[0]).inputs) for calls in versions.values())
            assert refusal(call.with_input(count, np.array([0]))), str(call)


def test_each_optional_input_is_read_or_refused_or_harmless(working):
    """Whatever reads an input as a tensor objects to a sequence."""
    harmless = {"Dropout": {1}, "GroupQueryAttention": {7, 8, 9, 12, 13}}
    harmless |= {"Optional": {0}, "OptionalHasElement": {0}, "Pad": {2}, "Resize": {1}}
    for call in working:
        for position in onnx_calls.schema_for(call).optional_inputs:
            why = refusal(call.with_input(position, [f32([1])]))
            assert why or position in harmless.get(call.op_type, ()), f"input {position} of {call}"


def refused(model, message):
    with pytest.raises(planish.Error, match=re.escape(message)):
        planish.InferenceSession(model.SerializeToString())


def test_a_newer_opset_is_refused():
    net = Net()
    model = net.model(net.microsoft("Gelu", net.op("Relu", net.input(3))))
    model.opset_import[1].version = 2
    refused(model, "opset 2 of com.microsoft")
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    refused(model, f"opset {model.opset_import[0].version} of ONNX")


def test_an_attribute_that_a_function_lacks_is_refused():
    def calling(attribute):
        return onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 20, "local": 1]>
            net (float[2] x) => (float[2] y) {{ y = local.Flip <{attribute} = 1> (x) }}
            <domain: "local", opset_import: ["": 20]>
            Flip <unused> (a) => (b) {{ b = Neg (a) }}
        """)

    refused(calling("other"), "no attribute 'other'")
    (y,) = planish.InferenceSession(calling("unused").SerializeToString()).run(None, {"x": f32([1, 2])})
    assert y.tolist() == [-1, -2]


def test_an_attribute_given_twice_is_refused():
    net = Net()
    model = net.model(net.op("Elu", net.input(3), alpha=0.5))
    model.graph.node[0].attribute.append(helper.make_attribute("alpha", 2.0))
    refused(model, "'alpha' is given twice")


def test_the_bits_of_a_narrow_float_are_not_taken_for_numbers():
    net = Net(opset=21)
    narrow = net.op("Cast", net.input(3), to=onnx.TensorProto.FLOAT8E4M3FN)
    refused(net.model(net.op("Cast", net.op("Add", narrow, narrow), to=1)), "cast it first")
