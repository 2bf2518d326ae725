"""tgd_generate_data against the vectors of TOSA 1.0's library, and against today's tosa-tools."""

import ctypes
import hashlib
import json
import math
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from bench.tosa_libraries import BITS, OURS, buffer_for, config_of, generate_into, theirs

VECTORS = Path(__file__).resolve().parents[3] / "shared/data/tosa/generate.jsonl"
FLOATS = {"FP32": np.float32, "FP16": np.float16, "BF16": ml_dtypes.bfloat16}
FLOATS |= {"FP8E4M3": ml_dtypes.float8_e4m3fn, "FP8E5M2": ml_dtypes.float8_e5m2}
INTEGERS = [name for name in BITS if name not in FLOATS]
CASES = 400


def generated(entry, library=OURS):
    buffer = buffer_for(entry)
    assert generate_into(library, config_of(entry), "x", buffer), entry
    return buffer


def assert_same(entry):
    assert generated(entry).tobytes() == generated(entry, theirs("generate")).tobytes(), entry


def some_shape(dice, rank=None):
    return [dice.randint(1, 7) for _ in range(dice.randint(0, 4) if rank is None else rank)]


@pytest.mark.skipif(not VECTORS.exists(), reason="the shared test data is not beside this checkout")
def test_recorded_vectors():
    vectors = [json.loads(line) for line in VECTORS.read_text().splitlines()]
    assert vectors
    for vector in vectors:
        buffer = np.zeros(vector["bytes"], np.uint8)
        assert generate_into(OURS, vector["config"], vector["tensor"], buffer)
        assert hashlib.sha256(buffer).hexdigest() == vector["sha256"], vector


def test_pseudo_random_integers():
    dice = random.Random(0)
    for _ in range(CASES):
        kind = dice.choice(INTEGERS)
        info = {"rng_seed": dice.getrandbits(64)}
        # Over all of INT48, tosa-tools is now sometimes off by one.
        if kind == "INT48" or dice.random() < 0.7:
            info["range"] = [str(dice.randint(-(2**bits), 2**bits)) for bits in dice.choices(range(1, 35), k=2)]
        entry = {"generator": "PSEUDO_RANDOM", "data_type": kind, "shape": some_shape(dice), "pseudo_random_info": info}
        unsigned = kind in ("INT8", "INT16") and dice.random() < 0.5
        assert_same(entry | {"op": dice.choice(["ADD", "EQUAL"]), "unsigned_data": unsigned})
        info = info | {"range": ["0", str(dice.randint(7, 20))]}
        assert_same(
            entry
            | {
                "op": "SCATTER",
                "input_pos": 1,
                "data_type": "INT32",
                "shape": some_shape(dice, 2),
                "pseudo_random_info": info,
            }
        )


def test_pseudo_random_floats():
    dice = random.Random(1)
    for _ in range(CASES):
        kind = dice.choice(list(FLOATS))
        low, high = sorted(dice.uniform(-1, 1) * 10 ** dice.choice([0, 2, 4, 5, 30]) for _ in range(2))
        # tosa-tools no longer narrows to FP16 before it rounds.
        info = {
            "rng_seed": dice.getrandbits(64),
            "round": kind != "FP16" and dice.random() < 0.3,
            "range": [str(low), str(high)],
        }
        entry = {"generator": "PSEUDO_RANDOM", "data_type": kind, "shape": some_shape(dice), "pseudo_random_info": info}
        entry["op"] = dice.choice(["ADD", "GREATER"])
        if high - low >= 4000:
            assert_same(entry)
            continue
        # In a narrow range, tosa-tools now rounds once.
        entry |= {"data_type": "FP32", "pseudo_random_info": info | {"round": False}}
        ours, today = (generated(entry, library).view("f4") for library in (OURS, theirs("generate")))
        np.testing.assert_allclose(ours, today, rtol=0, atol=2**-22 * max(-low, high))


# The rank of each operand, and that of the kernel.
DOT_PRODUCTS = {"MATMUL": ([3, 3], 0), "CONV2D": ([4, 4, 1], 2), "TRANSPOSE_CONV2D": ([4, 4, 1], 2)}
DOT_PRODUCTS |= {"DEPTHWISE_CONV2D": ([4, 4, 1], 2), "CONV3D": ([5, 5, 1], 3), "AVG_POOL2D": ([4], 2)}
DOT_PRODUCTS |= {"REDUCE_SUM": ([3], 0), "RFFT2D": ([3], 0), "FFT2D": ([3, 3], 0)}


def test_dot_products():
    dice = random.Random(2)
    for _ in range(4 * CASES):
        name, (ranks, kernel_rank) = dice.choice(list(DOT_PRODUCTS.items()))
        kind = "FP32" if "FFT" in name else dice.choice(list(FLOATS))
        sums = "FP32" if kind in ("FP32", "BF16") else dice.choice(["FP16", "FP32"])
        position = dice.randrange(len(ranks))
        info = {
            "s": dice.randrange(6),
            "ks": dice.randint(1, 60),
            "acc_type": sums,
            "out_type": sums,
            "axis": dice.randrange(3),
        }
        if kernel_rank:
            info["kernel"] = some_shape(dice, kernel_rank)
        # tosa-tools has since mended its count of CONV3D's weights.
        if (name, position) != ("CONV3D", 1) or info["s"] in (0, 1, 5):
            entry = {"generator": "DOT_PRODUCT", "op": name, "data_type": kind, "input_pos": position}
            assert_same(entry | {"shape": some_shape(dice, ranks[position]), "dot_product_info": info})


def test_full_range_and_fixed_data():
    dice = random.Random(3)
    for kind in ("INT8", "INT16", "FP16", "BF16"):
        info = {"start_val": dice.getrandbits(16)}
        assert_same({"generator": "FULL_RANGE", "data_type": kind, "shape": [70001], "full_range_info": info})
    for _ in range(CASES):
        shape = some_shape(dice, 2)
        data = [
            dice.randint(-(2**bits), 2**bits) for bits in dice.choices(range(31), k=dice.choice([1, math.prod(shape)]))
        ]
        assert_same(
            {
                "generator": "FIXED_DATA",
                "data_type": dice.choice(list(BITS)),
                "shape": shape,
                "fixed_data_info": {"data": data},
            }
        )


@pytest.mark.parametrize("kind", [*FLOATS, "INT8", "INT16", "INT32"])
def test_special_values(kind):
    """tosa-tools now draws the random cells in another way, and has other ulps for narrow types in ADD and SUB."""
    if kind in FLOATS:
        operators = ["ABS", "EQUAL", "ADD", "SUB", "MUL", "POW", "MAXIMUM", "CONV2D"]
        sets = ["CAST_FP_TO_INT"]
    else:
        operators = ["CLZ", "EQUAL", "LOGICAL_LEFT_SHIFT", "MUL", "ADD", "SUB", "INTDIV", "RESCALE"]
        sets = ["ALL_MAX_VALUES", "ALL_LOWEST_VALUES", "FIRST_MAX_THEN_MINUS_ONES", "FIRST_LOWEST_THEN_ZEROES"]
    for name, position, chosen in [(name, position, "DEFAULT") for name in operators for position in (0, 1)] + [
        ("CAST", 0, each) for each in sets
    ]:
        entry = {"generator": "SPECIAL", "data_type": kind, "op": name, "input_pos": position, "shape": [23]}
        entries = [
            entry | {"special_info": {"rng_seed": seed, "start_idx": 261, "special_test_set": chosen}}
            for seed in range(12)
        ]
        ours = np.array([generated(each).view(f"u{BITS[kind] // 8}") for each in entries])
        is_fixed = (ours == ours[0]).all(0)
        today = generated(entries[0], theirs("generate")).view(ours.dtype)
        if name in ("ADD", "SUB") and kind in FLOATS and kind != "FP32":
            is_fixed &= np.isin((np.arange(23) + 5) % (11 if name == "ADD" else 14), (2, 3), invert=True)
        assert is_fixed.any()
        assert ours[0][is_fixed].tolist() == today[is_fixed].tolist(), entries[0]


RANDOM = {"generator": "PSEUDO_RANDOM", "data_type": "INT8", "shape": [40]}
SPECIAL = {"generator": "SPECIAL", "data_type": "FP16", "shape": [40], "special_info": {"start_idx": 3}}
FULL = {"generator": "FULL_RANGE", "data_type": "FP16", "shape": [40]}
DOT = {"generator": "DOT_PRODUCT", "data_type": "FP32", "op": "MATMUL", "shape": [1, 5, 8]}
DOT |= {"dot_product_info": {"s": 3, "ks": 8, "acc_type": "FP32"}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (FULL | {"generator": "OP_FULL_RANGE", "op_specific_info": {"sub_generator": "A"}}, FULL),
        (SPECIAL | {"generator": "OP_SPECIAL"}, SPECIAL),
        ({"generator": "FP_SPECIAL", "data_type": "FP16", "shape": [40], "fp_special_info": {"start_idx": 3}}, SPECIAL),
        (RANDOM | {"data_type": "UINT8"}, RANDOM | {"unsigned_data": True}),
        (RANDOM | {"pseudo_random_info": {"rng_seed": -1}}, RANDOM | {"pseudo_random_info": {"rng_seed": 2**64 - 1}}),
        (DOT | {"op": "FULLY_CONNECTED", "shape": [5, 8]}, DOT),
    ],
)
def test_old_spellings_give_todays_bytes(old, new):
    buffer = buffer_for(new)
    assert generate_into(OURS, config_of(old), "x", buffer)
    assert buffer.tobytes() == generated(new).tobytes()


def with_range(*ends):
    return RANDOM | {"data_type": "FP32", "pseudo_random_info": {"rng_seed": 0, "range": ends}}


@pytest.mark.parametrize(
    ("config", "reason", "is_zeroed"),
    [
        (b'{"tensors": ', "JSON", False),
        (b'{"a": ' + b"[" * 100000, "nest", False),
        ({"tensors": {}}, "$.tensors.x is missing", False),
        ({"tensors": {"x": []}}, "expected an object", False),
        (config_of(RANDOM | {"data_type": "FP4"}), "x.data_type: unknown type 'FP4'", False),
        (config_of(FULL | {"unsigned_data": True}), "unsigned_data", False),
        (config_of(RANDOM | {"shape": [999]}), "needs 999 bytes", False),
        (config_of(RANDOM | {"shape": [2**31 - 1] * 3}), "shape", False),
        (config_of(RANDOM | {"shape": ["1"]}), "shape[0]", False),
        (config_of(RANDOM | {"op": "NONE"}), "x.op", True),
        (config_of(RANDOM | {"generator": "OP_BOUNDARY"}), "x.generator", True),
        (config_of(RANDOM | {"pseudo_random_info": {}}), "rng_seed is missing", True),
        *[
            (config_of(with_range(*ends)), "range", True)
            for ends in ["1", "21", "a1", ("0", "1e39"), ("1e-40", "1"), (0, 1)]
        ],
        (config_of(SPECIAL | {"input_pos": 2}), "input_pos", True),
        (config_of(FULL | {"data_type": "FP32"}), "FULL_RANGE", True),
        (config_of(DOT | {"shape": [5, 8]}), "3 sizes", True),
        (config_of(DOT | {"op": "CONV2D", "shape": [1, 1, 5, 8]}), "kernel is missing", True),
        (config_of(RANDOM | {"generator": "FIXED_DATA", "fixed_data_info": {"data": [1, 2]}}), "one value or 40", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_gives_false_and_a_reason(capfd, config, reason, is_zeroed):
    buffer = np.full(200, 7, np.uint8)
    assert not generate_into(OURS, config, "x", buffer)
    assert (buffer == (0 if is_zeroed else 7)).all()
    last_error = ctypes.CDLL(str(OURS)).planish_tosa_last_error
    last_error.restype = ctypes.c_char_p
    assert reason in last_error().decode()
    assert reason in capfd.readouterr().err


def test_an_empty_tensor_is_held_to_the_limit_on_elements(capfd):
    entry = {"generator": "DOT_PRODUCT", "op": "CONV2D", "input_pos": 1, "data_type": "FP32"}
    entry |= {"shape": [0, *[2**31 - 1] * 3], "dot_product_info": {"s": 2, "ks": 1, "acc_type": "FP32"}}
    assert not generate_into(OURS, config_of(entry), "x", np.zeros(1, np.uint8))
    assert "at most 2^40 elements" in capfd.readouterr().err
