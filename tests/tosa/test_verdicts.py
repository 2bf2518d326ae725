"""tvf_verify_data against tosa-tools, on results that lie around their bounds."""

import ctypes
import json

import ml_dtypes
import numpy as np
import pytest

from bench.tosa_libraries import OURS, theirs

TYPES = {"FP32": (3, np.float32), "FP16": (2, np.float16), "BF16": (0, ml_dtypes.bfloat16)}
TYPES |= {"FP8E4M3": (12, ml_dtypes.float8_e4m3fn), "FP8E5M2": (13, ml_dtypes.float8_e5m2)}
INTEGERS = {"BOOL": (1, np.bool_), "INT4": (7, np.int8), "INT8": (8, np.int8), "INT16": (4, np.int16)}
INTEGERS |= {"INT32": (5, np.int32), "INT48": (6, np.int64), "SHAPE": (11, np.int64)}
FP64 = 99


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("shape", ctypes.c_void_p),
        ("num_dims", ctypes.c_int32),
        ("data_type", ctypes.c_int32),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


def complies(library, entry, reference, bounds, actual):
    code = (TYPES | INTEGERS)[entry["data_type"]][0]
    shapes = []

    def tensor(array):
        if array is None:
            return None
        shapes.append(np.array(array.shape, np.int32))
        kind = FP64 if array.dtype == np.float64 else code
        return ctypes.byref(Tensor(b"x", shapes[-1].ctypes.data, array.ndim, kind, array.ctypes.data, array.nbytes))

    function = ctypes.CDLL(str(library)).tvf_verify_data
    function.restype = ctypes.c_bool
    return function(
        tensor(reference),
        tensor(bounds),
        tensor(actual),
        json.dumps({"version": "0.1", "tensors": {"x": entry}}).encode(),
    )


def assert_same_verdicts(cases):
    verdicts = set()
    oracle = theirs("verify")
    for case in cases:
        verdicts.add(verdict := complies(OURS, *case))
        assert verdict == complies(oracle, *case), case
    assert verdicts == {False, True}


MODES = {
    "exact": {"mode": "EXACT"},
    "ulp": {"mode": "ULP", "ulp_info": {"ulp": 2}},
    "ulp_lower": {"mode": "ULP", "ulp_info": {"ulp": 0.5, "ulp_lower": 1}},
    # tosa-tools now ignores ulp_bound, and has another rule for FP8.
    "relative": {"mode": "MAX_RELATIVE", "max_relative_info": {"max": 1e-3, "scale": 0.006, "ulp_bound": 0}},
    "product": {"mode": "REDUCE_PRODUCT", "reduce_product_info": {"n": 5}},
    "absolute": {"mode": "ABS_ERROR", "abs_error_info": {"base_bound": 1}},
    "floor": {"mode": "ABS_ERROR", "abs_error_info": {"lower_bound": 0.5}},
    "wave": {
        "mode": "ABS_ERROR",
        "abs_error_info": {"bound_as_magnitude": True, "normal_divisor": 2, "base_bound": 2, "max_compare": 1e-3},
    },
    "special": {"mode": "FP_SPECIAL"},
    "dot": {"mode": "DOT_PRODUCT", "dot_product_info": {"s": 1, "ksb": 4, "abs_bound": 8, "variance_error_bound": 6.4}},
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("mode", "kind"), [(mode, kind) for mode in MODES for kind in TYPES if mode != "relative" or "FP8" not in kind]
)
def test_single_floats(mode, kind):
    dice = np.random.default_rng(0)
    dtype = TYPES[kind][1]
    limits = ml_dtypes.finfo(dtype)
    entry = MODES[mode] | {"data_type": kind}
    if mode == "wave":  # tosa-tools no longer makes the exponent whole.
        entry["abs_error_info"] = entry["abs_error_info"] | {"normal_divisor": limits.nmant / (limits.nmant // 2)}
    edges = [0, np.inf, np.nan, float(limits.max), float(limits.tiny), float(limits.tiny) / 2, 1]

    def cases():
        for _ in range(600):
            size = dice.choice(edges) if dice.random() < 0.4 else 2 ** dice.uniform(-5, 5)
            reference = np.array([size * dice.choice([-1, 1])])
            actual = reference * (1 + dice.normal() * float(limits.eps) * dice.choice([0, 1, 4, 3000]))
            actual = np.array([dice.choice(edges)]) if dice.random() < 0.15 else actual
            # Given bounds, tosa-tools judges a product by a later standard.
            bounds = None if mode == "product" else np.abs(reference) * dice.uniform(1, 2)
            yield entry, reference, bounds, actual.astype(dtype)

    assert_same_verdicts(cases())


def test_statistics_of_dot_products():
    dice = np.random.default_rng(1)

    def cases():
        for _ in range(300):
            reference = dice.normal(size=(20, 50))
            bounds = np.abs(reference) + 50
            errors = dice.normal(dice.choice([0, 0.6, 1.5]), dice.uniform(0, 12), reference.shape)
            info = {"s": int(dice.integers(6)), "ksb": 40, "abs_bound": 80, "variance_error_bound": 64.0}
            entry = {"mode": "DOT_PRODUCT", "data_type": "FP32", "dot_product_info": info}
            yield entry, reference, bounds, (reference + errors * bounds * 2**-24).astype("f4")

    assert_same_verdicts(cases())


def test_integers():
    dice = np.random.default_rng(2)

    def cases():
        for kind, (_, dtype) in [*INTEGERS.items()] * 30:
            reference = dice.integers(-3, 4, 2)
            actual, bounds = (
                (reference + dice.integers(0, 2, 2)).astype(dtype),
                (reference + dice.integers(0, 2, 2)).astype(dtype),
            )
            yield {"mode": "EXACT", "data_type": kind}, reference.astype(dtype), None, actual
            if kind in ("INT8", "INT16", "INT32"):
                info = {"unsigned_data": bool(dice.integers(2))}
                yield (
                    {"mode": "RESCALE_INEXACT", "data_type": kind, "rescale_inexact_info": info},
                    reference.astype(dtype),
                    bounds,
                    actual,
                )

    assert_same_verdicts(cases())


def test_older_spellings_and_bad_input(capfd):
    one, near = np.ones(3), np.full(3, 1 + 2**-22, "f4")
    assert complies(
        OURS, {"mode": "DOT_PRODUCT", "data_type": "FP32", "dot_product_info": {"s": 0, "ks": 16}}, one, one, near
    )
    assert not complies(
        OURS, {"mode": "DOT_PRODUCT", "data_type": "FP32", "dot_product_info": {"s": 0, "ks": 8}}, one, one, near
    )
    for ulps, verdict in [(2, True), (1.9, False)]:
        info = {"max": 0, "scale": 0, "ulp_bound": ulps}
        assert (
            complies(OURS, {"mode": "RELATIVE", "data_type": "FP32", "relative_info": info}, one, None, near) == verdict
        )
    for entry, actual, reason in [
        ({"mode": "ULP", "ulp_info": {}}, near, "ulp_info.ulp is missing"),
        ({"mode": "CLOSE"}, near, "x.mode"),
        ({"mode": "ABS_ERROR"}, near, "needs a tensor of bounds"),
        ({"mode": "EXACT"}, near[:2], "shape"),
        ({"mode": "EXACT"}, one, "type of the result"),
    ]:
        assert not complies(OURS, entry | {"data_type": "FP32"}, one, None, actual)
        assert reason in capfd.readouterr().err
