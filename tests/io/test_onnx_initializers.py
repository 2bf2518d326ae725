import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.tensor_files import NUMPY_TYPES, SEEDS, assert_same_bits, random_tensors, read_with_planish


def model_of(initializers, nodes=(), **graph):
    return helper.make_model(helper.make_graph(nodes, "g", [], [], initializers, **graph))


@pytest.mark.parametrize("seed", SEEDS)
def test_round_trip_inside_the_model_or_beside_it(planish, tmp_path, seed):
    tensors = random_tensors(seed, NUMPY_TYPES)
    model = model_of([numpy_helper.from_array(array, name) for name, array in tensors.items()])
    onnx.save(
        model, tmp_path / "in.onnx", save_as_external_data=seed > 1, all_tensors_to_one_file=seed > 4, size_threshold=0
    )
    assert_same_bits(read_with_planish(planish, "in.onnx"), tensors)


@pytest.mark.parametrize("raw", [False, True])
def test_every_number_type_in_either_field(planish, tmp_path, raw):
    tensors = []
    for name, kind in TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            signed = not name.startswith(("UINT", "BOOL", "FLOAT8E8M0"))
            values = np.array([1, -2 if signed else 2, 1, -1 if signed else 1, 1]).astype(
                helper.tensor_dtype_to_np_dtype(kind)
            )
            tensors.append(
                numpy_helper.from_array(values, name) if raw else helper.make_tensor(name, kind, [5], values)
            )
    onnx.save(model_of(tensors), tmp_path / "in.onnx")
    got = read_with_planish(planish, "in.onnx", "--dtype", "f64")
    for tensor in tensors:
        assert got[tensor.name].tolist() == numpy_helper.to_array(tensor).tolist(), tensor.name


def test_sparse_tensors_subgraphs_strings_and_metadata(planish, tmp_path):
    values = numpy_helper.from_array(np.array([5, 7], "f4"), "sparse")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([[0, 1], [1, 0]])), [2, 2])
    branch = helper.make_graph([], "b", [], [], [numpy_helper.from_array(np.ones(1), "k")])
    node = helper.make_node("If", ["c"], [], "choose", then_branch=branch, else_branch=branch)
    model = model_of(
        [helper.make_tensor("words", TensorProto.STRING, [1], [b"a"])], [node], sparse_initializer=[sparse]
    )
    helper.set_model_props(model, {"author": "someone"})
    onnx.save(model, tmp_path / "in.onnx")
    expected = {
        "sparse": np.array([[0, 5], [7, 0]], "f4"),
        "choose.then_branch.k": np.ones(1),
        "choose.else_branch.k": np.ones(1),
    }
    assert_same_bits(read_with_planish(planish, "in.onnx"), expected)
    assert "left out 'words'" in planish("convert", "in.onnx", "out.safetensors").stderr
    assert planish.json("inspect", "out.safetensors")["metadata"] == {"author": "someone"}


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3), np.array(1.5, "f4")])
def test_a_lone_tensor_as_in_onnx_test_data(planish, tmp_path, array):
    onnx.save_tensor(numpy_helper.from_array(array), tmp_path / "input_0.pb")
    assert_same_bits(read_with_planish(planish, "input_0.pb"), {"arr_0": array})


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "absent"}, "needs the file 'model/absent', which is missing"),
        ({"location": "data", "offset": "3"}, "truncated: 3 bytes are missing"),
        ({"location": "data", "offset": str((1 << 64) - 1)}, "overflow"),
        ({"location": "data", "offset": "-1"}, "not a byte count"),
        ({"location": "data", "length": "4"}, "wrong size"),
    ],
)
def test_bad_external_data(planish, tmp_path, entries, message):
    (tmp_path / "model").mkdir()
    for path in ("outside", "model/data"):
        (tmp_path / path).write_bytes(bytes(8))
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
    (tmp_path / "model/in.onnx").write_bytes(model_of([tensor]).SerializeToString())
    error = planish.error("convert", "model/in.onnx", "out.npz")
    assert "tensor 'w'" in error
    assert message in error
