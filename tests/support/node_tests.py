"""Runs the node tests of the onnx package through planish.onnx_backend.

PYTHONPATH=tests python -m support.node_tests    adds to the list of results, and rewrites docs/operators.md
"""

import copy
import functools
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

import planish
from planish import onnx_backend
from support.nets import run_onnxruntime

ROOT = Path(__file__).resolve().parent.parent.parent
RESULTS = ROOT / "tests/import/onnx/node_tests.txt"
TABLE = ROOT / "docs/operators.md"

GENERAL = "passes"
SPECIALIZED = "specialised"
RANDOM = "random"
INEXACT = "inexact"
REFUSED = "refused"

# These expect NumPy's own rounding errors, in complex64 and float16. They do not count as passing, and are held to the
# absolute error that ONNX Runtime has on them.
ROUNDING_ERRORS = {"dft_inverse": 2e-5, "dft_inverse_opset19": 2e-5, "attention_4d_causal_fp16_expanded": 5e-4}
# ONNX's reference counts what ceil_mode adds as padding, which PyTorch does not. These are held to ONNX Runtime.
WRONG_REFERENCE = {"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}


@functools.cache
def load_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in loader.load_model_tests(kind="node")}


def as_numpy(value):
    if isinstance(value, list):
        return [as_numpy(element) for element in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(expected, actual, rtol, atol):
    """ONNX's own comparison, which would pass over a sequence that is too short and fail on None."""
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for wanted, got in zip(expected, actual, strict=True):
            assert_same(wanted, got, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], rtol, atol)


def outcome(case, target="native"):
    """How the case goes, and why if it is refused. A wrong result raises."""
    # These expect the very numbers that NumPy's generator drew, so only the type and shape can be held to them.
    is_random = any(node.op_type in ("Bernoulli", "RandomUniformLike") for node in case.model.graph.node)
    name = case.name.removeprefix("test_")
    try:
        prepared = onnx_backend.prepare(case.model, threads=1, target=target)
        results = [list(prepared.run(as_numpy(list(inputs)))) for inputs, _ in case.data_sets]
    except planish.Error as error:
        return REFUSED, str(error)
    for (inputs, outputs), actual in zip(case.data_sets, results, strict=True):
        expected = as_numpy(list(outputs))
        if name in WRONG_REFERENCE:
            feeds = {value.name: x for value, x in zip(case.model.graph.input, as_numpy(list(inputs)), strict=False)}
            expected = list(run_onnxruntime(case.model.SerializeToString(), feeds).values())
        if is_random:
            assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
        else:
            assert_same(expected, actual, case.rtol, ROUNDING_ERRORS.get(name, case.atol))
    if is_random or name in ROUNDING_ERRORS or name in WRONG_REFERENCE:
        return RANDOM if is_random else INEXACT, ""
    return SPECIALIZED if prepared.session.specialized_inputs else GENERAL, ""


def outcomes(cases, target="native"):
    """By name. A wrong result is an outcome of its own, with the difference as its reason."""

    def attempt(case):
        try:
            return outcome(case, target)
        except Exception as error:
            return "wrong", f"{type(error).__name__}: {error}"

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(cases, pool.map(attempt, cases.values()), strict=True))


def with_model(case, model, data_sets):
    changed = copy.copy(case)
    changed.model, changed.data_sets = model, data_sets
    return changed


def with_free_sizes(case):
    """Equal sizes get one name. A 1 stays, since it may broadcast."""
    model = copy.deepcopy(case.model)
    for value in model.graph.input:
        for size in value.type.tensor_type.shape.dim if value.type.HasField("tensor_type") else []:
            if size.HasField("dim_value") and size.dim_value != 1 and value.type.tensor_type.elem_type != 7:
                size.dim_param = f"n{size.dim_value}"
    return with_model(case, model, case.data_sets)


def with_constant_inputs(case):
    """So the reference interpreter computes the result, while compiling."""
    model = copy.deepcopy(case.model)
    inputs, outputs = case.data_sets[0]
    if not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return case
    for value, given in zip(model.graph.input, inputs, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(as_numpy(given)), value.name))
    return with_model(case, model, [([], outputs)])


def operator_of(name, cases):
    """The operator that a test is about. An expanded test spells out a function, and counts towards that."""
    case = cases.get(name.partition("_expanded")[0], cases[name])
    node = next((node for node in case.model.graph.node if node.op_type != "Constant"), case.model.graph.node[0])
    return f"{node.domain}.{node.op_type}".removeprefix(".")


def read_results():
    """The operator and the outcome, by test."""
    rows = (line.split() for line in RESULTS.read_text().splitlines())
    return {name: (operator, result) for operator, name, result in rows}


def lost(recorded, results):
    """The tests that go worse than they did."""
    ranks = ["wrong", REFUSED, RANDOM, INEXACT, SPECIALIZED, GENERAL]
    return {
        name: (result, why)
        for name, (result, why) in results.items()
        if ranks.index(result) < ranks.index(recorded.get(name, ("", REFUSED))[1])
    }


def table(recorded):
    counts = defaultdict(Counter)
    for operator, result in recorded.values():
        counts[operator][result] += 1
    total = sum(counts.values(), Counter())
    passing = total[GENERAL] + total[SPECIALIZED]

    def row(name, count):
        cells = [count[GENERAL], count[SPECIALIZED], count[RANDOM] + count[INEXACT], count[REFUSED]]
        return f"| {name} | {' | '.join(str(cell or '') for cell in cells)} |\n"

    return (
        "# ONNX operators\n\n"
        "Generated from `tests/import/onnx/node_tests.txt` by `PYTHONPATH=tests python -m support.node_tests`.\n\n"
        f"{passing} of the {len(recorded)} node tests in the `onnx` package pass as compiled code "
        f"({passing / len(recorded):.1%}). [ONNX files](onnx.md#conformance) explains the columns.\n\n"
        "| Operator | Pass | Pass, specialised | Not comparable | Refused |\n|---|---|---|---|---|\n"
        + row("**All**", total)
        + "".join(row(operator, counts[operator]) for operator in sorted(counts))
    )


def update():
    cases = load_cases()
    results = outcomes(cases)
    if worse := lost(read_results(), results):
        raise SystemExit(f"the list can only grow, but these got worse: {worse}")
    RESULTS.write_text("".join(sorted(f"{operator_of(name, cases)} {name} {results[name][0]}\n" for name in cases)))
    TABLE.write_text(table(read_results()))


if __name__ == "__main__":
    update()
