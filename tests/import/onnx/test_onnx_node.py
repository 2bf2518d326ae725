"""The node tests of the onnx package, held to the results in node_tests.txt."""

import pytest

from support import node_tests

RECORDED = node_tests.read_results()


@pytest.fixture(scope="module")
def cases():
    return node_tests.load_cases()


def test_every_case_goes_as_recorded(cases):
    results = node_tests.outcomes(cases)
    assert node_tests.lost(RECORDED, results) == {}
    assert {name: result for name, (result, _) in results.items()} == {name: row[1] for name, row in RECORDED.items()}
    for name, (result, why) in results.items():
        if result == node_tests.REFUSED:
            operators = {node.op_type for node in cases[name].model.graph.node}
            assert any(word in why for word in [*operators, "type string"]), f"{name}: {why}"


@pytest.mark.parametrize(
    ("change", "step"),
    [(node_tests.with_free_sizes, 5), (node_tests.with_constant_inputs, 2)],
    ids=["free", "constant"],
)
def test_changed_cases_go_as_well(cases, change, step):
    changed = {name: change(cases[name]) for name in sorted(cases)[::step]}
    assert node_tests.lost(RECORDED, node_tests.outcomes(changed)) == {}


def test_the_table_of_operators_is_up_to_date():
    assert node_tests.TABLE.read_text() == node_tests.table(RECORDED)
