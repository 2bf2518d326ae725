"""What is not built, or is out of range, is an error: nothing is faked, ignored or clamped."""

import inspect

import numpy as np
import pytest

import planish as pl
from planish import te
from support.nets import Net


def assigned(x, i):
    x = x + 0
    x[i] = 5
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda _, x, i: x[i],
        lambda _, x, i: x[[0, 1], i],
        lambda _, x, i: assigned(x, i),
        lambda module, x, i: module.take(x, i, axis=1),
        lambda module, x, i: module.take_along_axis(x, i.reshape(1, 2), axis=1),
    ],
    ids=["read", "pairs", "assign", "take", "take_along_axis"],
)
def test_a_compiled_function_checks_its_indices_as_numpy_does(use):
    x = np.arange(9, dtype="f").reshape(3, 3)
    function = pl.compile(lambda x, i: use(pl, x, i), [x, np.int64([0, 0])])
    for wrong in (3, -4, 2**62, -(2**63)):
        with pytest.raises(pl.Error, match="out of range for an axis of size 3"):
            function(x, np.int64([0, wrong]))
    np.testing.assert_array_equal(function(x, np.int64([-3, 2])), use(np, x, np.int64([-3, 2])))


def test_the_check_of_an_index_goes_wherever_its_function_does(tmp_path):
    table = pl.array([10.0, 20, 30])
    look_up = pl.compile(lambda i: table[i], [np.uint64([0])])
    look_up.export(tmp_path / "look_up.so")
    nested = pl.compile(lambda i: look_up(i) + 0, [np.uint64([0])])
    for function in (pl.load_module(tmp_path / "look_up.so"), nested, lambda i: look_up(pl.array(i))):
        assert function(np.uint64([2])).tolist() == [30]
        for wrong in (3, 2**64 - 1):
            with pytest.raises(pl.Error, match="out of range"):
                function(np.uint64([wrong])).tolist()


@pytest.mark.parametrize("placement", ["root", "inline", "at"])
def test_a_kernel_checks_indices_that_are_data(placement):
    n, m = te.var("n"), te.var("m")
    table, picks = te.placeholder((n, 4), name="table"), te.placeholder((m,), "int32", "picks")
    rows = te.compute((m,), lambda i: picks[i] + 1, name="rows")
    k = te.reduce_axis((0, 4), "k")
    sums = te.compute((m,), lambda i: te.sum(table[rows[i], k], axis=k), name="sums")
    schedule = te.create_schedule(sums)
    if placement == "inline":
        schedule[rows].compute_inline()
    if placement == "at":
        schedule[rows].compute_at(schedule[sums], sums.op.axis[0])
    kernel = te.build(schedule, [table, picks, sums])
    x = np.arange(12, dtype="f").reshape(3, 4)
    for wrong in (2, -2):
        with pytest.raises(pl.Error, match="'sums' reads axis 0 of 'table'"):
            kernel(x, np.int32([0, wrong]))
    assert kernel(x, np.int32([-1, 1])).tolist() == kernel(pl.array(x), pl.array([-1, 1])).tolist() == [6, 38]
    assert kernel(x, np.int32([])).tolist() == []


def test_a_kernel_checks_only_the_reads_that_it_makes():
    n = te.var("n")
    a = te.placeholder((n,), name="a")

    def arguments(element):
        result = te.compute((n,), element, name="result")
        return te.create_schedule(result), [a, result]

    padded = arguments(lambda i: te.if_then_else((i < 1) | (i >= n - 1), 0, a[i - 1] + a[i + 1]))
    assert "measure" not in te.lower(*padded)
    assert te.build(*padded)(np.float32([1, 2, 3])).tolist() == [0, 4, 0]
    for element in (lambda i: a[i * i], lambda i: te.if_then_else(i > 1, a[i + 1], a[i])):
        kernel = te.build(*arguments(element))
        assert kernel(np.float32([1, 2])).tolist() == [1, 2]
        with pytest.raises(pl.Error, match="out of range"):
            kernel(np.float32([1, 2, 3]))


def test_a_pytorch_module_is_refused():
    base = type("Module", (), {"__module__": "torch.nn.modules.module", "__call__": lambda _, x: x})

    class Network(base):
        def forward(self, x):
            return x

    for source in (Network(), Network().forward):
        for inputs in ([], [[1.0]]):
            with pytest.raises(pl.Error, match=r"torch\.onnx\.export"):
                pl.compile(source, *inputs)


def test_a_function_without_examples_must_compute_on_our_arrays():
    class Layer:
        @pl.compile
        def double(self, values):
            return {"twice": values * 2, "rest": (None, 1)}

    assert Layer().double(pl.array([1])) == {"twice": pl.array([2]), "rest": (None, 1)}
    assert list(inspect.signature(Layer().double).parameters) == ["values"]
    assert pl.compile(pl.compile(lambda values: values), [1.0]).inputs[0].name == "values"
    with pytest.raises(pl.Error, match="ndarray"):
        Layer().double(np.ones(1))


@pytest.fixture
def relu(tmp_path):
    net = Net()
    return net.save(tmp_path / "relu.onnx", net.op("Relu", net.input(3, name="x")))


@pytest.mark.parametrize("ending", [".dll", ".wasm", ".dylib", ".exe", ".lib", ".onnx", ".so.gz"])
def test_an_output_that_promises_another_format_is_refused(planish, relu, tmp_path, ending):
    assert ending.removeprefix(".so") in planish.error("compile", relu, "-o", f"m{ending}", status=2)
    with pytest.raises(pl.Error, match="writes no"):
        pl.compile(relu).export(tmp_path / f"m{ending}")
    assert not list(tmp_path.glob("m*"))


def test_a_models_graph_belongs_to_each_library_that_it_exports(relu, tmp_path):
    model = pl.compile(relu)
    for name, params in [("plain", None), ("libother.so.1", tmp_path / "other.params")]:
        model.export(tmp_path / name, params=params, system_lib=bool(params))
        module = pl.load_module(tmp_path / name, graph=model.graph_json, params=params)
        assert module(np.float32([-1, 0, 2])).tolist() == [0, 0, 2]


def test_names_of_devices(planish, relu):
    assert all(map(pl.is_available, ["native", "cpu", "llvm", "cblas", "dnnl"]))
    assert not pl.is_available("cuda:99")
    for name in ("z80", "cudda", "cuda:x", ""):
        with pytest.raises(pl.Error, match=r"expected|is not a list"):
            pl.is_available(name)
    assert "runs on the CPU" in planish.error("bench", relu, "--device", "1")
    pl.InferenceSession(relu, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.raises(pl.Error, match="no execution provider"):
        pl.InferenceSession(relu, providers=["CPUProvider"])
    with pytest.warns(UserWarning, match="target="):
        session = pl.InferenceSession(relu, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_dlpack_copies_on_request():
    x = pl.array([1.0, 2])
    copy, shared = np.from_dlpack(x, copy=True), np.from_dlpack(x, copy=False)
    assert copy.tolist() == [1, 2]
    assert np.shares_memory(shared, np.asarray(x))
    assert not np.shares_memory(copy, shared)


def test_loading_turns_no_complex128_into_infinity(tmp_path):
    np.savez(tmp_path / "z.npz", usual=np.complex128([0.1 + 0.5j]), large=np.complex128([1e300j]))
    arrays = pl.load(tmp_path / "z.npz")
    assert arrays["usual"].tolist() == np.complex64([0.1 + 0.5j]).tolist()
    with pytest.raises(pl.Error, match="large"):
        pl.eval(arrays["large"])
