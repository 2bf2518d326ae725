"""One attribute or optional input of a node changes. We then agree with ONNX Runtime, or refuse by name.

PLANISH_SEEDS=5000 tries more, and PLANISH_SEED=N replays one.
"""

import functools
import os
import random
import re

import numpy as np
import onnxruntime
import pytest
from onnx import AttributeProto

import planish
from support import onnx_calls
from support.nets import run_onnxruntime

SEEDS = (
    [int(os.environ["PLANISH_SEED"])]
    if "PLANISH_SEED" in os.environ
    else range(int(os.environ.get("PLANISH_SEEDS", "500")))
)
NEWEST_OPSET = max(schema.since_version for (domain, _), schema in onnx_calls.runtime_schemas().items() if not domain)
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
ACTIVATIONS = ["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Softsign", "Softplus", "ThresholdedRelu"]


def leaves_range(cast):
    """Whether a Cast takes floats to a type of integers that lacks some of them."""
    integers = {
        2: np.uint8,
        3: np.int8,
        4: np.uint16,
        5: np.int16,
        6: np.int32,
        7: np.int64,
        12: np.uint32,
        13: np.uint64,
    }
    x, to = cast.inputs[0], integers.get(cast.attributes.get("to"))
    return (
        to
        and x.dtype.kind == "f"
        and not all(np.iinfo(to).min <= each <= np.iinfo(to).max for each in x.ravel().tolist())
    )


def departs(call):
    """Why ONNX Runtime is no oracle for this call, if it is not."""
    given, op_type = call.attributes, call.op_type

    def has_input(position):
        return position < len(call.inputs) and call.inputs[position] is not None

    is_same = given.get("auto_pad", "").startswith("SAME")
    reasons = {
        "it pads as if there were no dilation": op_type.endswith("Pool")
        and is_same
        and max(given.get("dilations") or [1]) > 1,
        "a float out of an integer's range is undefined": op_type == "Cast" and leaves_range(call),
        "its old mask is all false": op_type == "Dropout" and call.opset < 12 and len(call.outputs) > 1,
        "it takes the root of a negative scale": op_type == "Attention"
        and not call.domain
        and given.get("scale", 1) < 0,
        "it ignores packed zero points beside g_idx": op_type == "MatMulNBits" and has_input(3) and has_input(4),
        "each runtime rounds to 8 bits in its own way": given.get("accuracy_level") == 4,
        "the last bit decides which integer a window becomes": given.get("output_datatype", 1) not in (1, 10, 11),
        "the order is left open": op_type == "TopK" and given.get("sorted", 1) != 1,
        "its recurrent Softplus overflows": "Softplus" in given.get("activations", []),
        "it aborts on a wrong count": given.get("num_outputs", len(call.outputs)) != len(call.outputs),
        "its recurrent threshold defaults to 0, not 1": "ThresholdedRelu" in given.get("activations", []),
        "the loop never ends": op_type == "Loop" and not has_input(0),
        "it aborts on an empty interval": op_type.startswith("RandomUniform")
        and given.get("low", 0) > given.get("high", 1),
        "it aborts on no deviation": op_type.startswith("RandomNormal") and given.get("scale", 1) <= 0,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def values_for(rng, call, name, siblings):
    """Values that other calls have, the default, and some that suit the attribute's type."""
    attribute = onnx_calls.schema_for(call).attributes[name]
    seen = [each.attributes[name] for each in siblings if name in each.attributes]
    like = call.attributes.get(name) or (rng.choice(seen) if seen else attribute.default)
    count = len(like) if isinstance(like, list) and like else rng.choice([1, 2, 2, 4])
    words = ACTIVATIONS if name.startswith("activation") else re.findall(r"[\"'`](\w+)[\"'`]", attribute.description)
    words = ["VALID", "SAME_UPPER", "SAME_LOWER"] if name == "auto_pad" else words or ["other"]
    made = {
        AttributeProto.INT: [0, 1, 0, 1, 1, rng.choice([2, -1]), rng.randrange(-3, 12)],
        AttributeProto.FLOAT: [0.0, 0.3, 1.5, -0.5, rng.uniform(0, 3)],
        AttributeProto.STRING: words,
        AttributeProto.INTS: [[rng.randint(*ends) for _ in range(count)] for ends in ((0, 1), (1, 3), (1, 2), (-2, 3))],
        AttributeProto.FLOATS: [[rng.uniform(0.2, 2.5) for _ in range(count)]],
        AttributeProto.STRINGS: [[rng.choice(words) for _ in range(count)]],
    }.get(attribute.kind, [])
    return [*made, *rng.sample(seen, min(len(seen), 2)), attribute.default, None]


@functools.cache
def subjects():
    """The calls of each operator's version that ONNX Runtime knows, and how often to pick each version."""
    versions = [
        calls
        for (domain, _), by_opset in onnx_calls.calls().items()
        for opset, calls in by_opset.items()
        if opset <= NEWEST_OPSET and domain in ("", onnx_calls.MICROSOFT)
    ]

    def weight(call):
        schema = onnx_calls.schema_for(call)
        places = 1 if call.op_type == "Constant" else len(schema.attributes) + len(schema.optional_inputs)
        return places * (4 if call.domain else 1)

    return versions, [weight(calls[0]) for calls in versions]


def changed(rng, call, siblings):
    """Another call, and what was changed to make it."""
    schema = onnx_calls.schema_for(call)
    place = rng.choice([*schema.attributes, *schema.optional_inputs])
    if isinstance(place, str):
        values = [value for value in values_for(rng, call, place, siblings) if value != call.attributes.get(place)]
        return call.with_attribute(place, rng.choice(values or [None])), place
    if place < len(call.inputs) and call.inputs[place] is not None:
        return call.with_input(place, None), f"input {place}"
    others = [each.inputs[place] for each in siblings if place < len(each.inputs) and each.inputs[place] is not None]
    return call.with_input(place, rng.choice(others or [np.float32([0.5])])), f"input {place}"


def mutation(seed):
    """A call may start from earlier changes, so that attributes meet in new ways."""
    rng = random.Random(seed)
    siblings = rng.choices(*subjects())[0]
    call = rng.choice(siblings).but(has_free_sizes=rng.random() < 0.3)
    for _ in range(rng.choice([0, 1, 4])):
        earlier, _ = changed(rng, call, siblings)
        call = earlier if expected_of(earlier) is not None else call
    return changed(rng, call, siblings)


def expected_of(call):
    if departs(call):
        return None
    model, feeds = call.model()
    try:
        return list(run_onnxruntime(model.SerializeToString(), feeds).values())
    except Exception:
        return None


def assert_agree(call, actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, list):
            assert_agree(call, got, wanted)
        elif call.op_type in RANDOM:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        elif wanted.dtype.kind == "f":
            share = 4e-3 if wanted.dtype == np.float16 else 1e-4
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-2)
            np.testing.assert_allclose(got, wanted, 0, share * float(largest), strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def outcome(call):
    model, feeds = call.model()
    try:
        actual = planish.InferenceSession(model.SerializeToString(), threads=1).run(None, feeds)
    except planish.Error as error:
        if "node '" not in str(error) and f"of {call.op_type}" not in str(error):
            raise
        return "refused"
    if (expected := expected_of(call)) is None:
        return "no oracle"
    assert_agree(call, actual, expected)
    return "agrees"


def test_a_changed_node_agrees_or_is_refused(capfd):
    onnxruntime.set_default_logger_severity(4)
    outcomes = []
    for seed in SEEDS:
        call, place = mutation(seed)
        try:
            outcomes.append(outcome(call))
        except Exception as error:
            pytest.fail(f"replay with PLANISH_SEED={seed}: {place} of {call}\n{error}")
    # Refusing everything would pass otherwise.
    assert outcomes.count("agrees") >= len(SEEDS) // 3
