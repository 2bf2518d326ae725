"""Device arrays, and models that take them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

import planish
from support.nets import Net, assert_close, f32, run_onnxruntime

X = np.arange(12, dtype="f").reshape(3, 4)


class Foreign:
    """Another library's array, of which only DLPack tells."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Copying(Foreign):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | {"copy": True})


class Part(Foreign):
    """`count` elements of a vector of f32, from `first` on. With `moves_data`, the address moves, as PyTorch's does."""

    def __init__(self, array, first, count, moves_data=False):
        super().__init__(array)
        self.first, self.count, self.moves_data = first, count, moves_data

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__(stream=stream)
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # A DLTensor's words: data, device, ndim and dtype, shape, strides, byte_offset.
        words = (ctypes.c_uint64 * 6).from_address(address)
        words[0 if self.moves_data else 5] += 4 * self.first
        ctypes.c_int64.from_address(words[3]).value = self.count
        return capsule


def difference(target):
    return planish.compile(lambda a, b: a[::-1] - 2 * b, [X, X], target=target)


@pytest.mark.parametrize("host", [X, X.T, X[:0], np.array(7, "i8"), X > 4, X.astype("f2")], ids=repr)
def test_an_array_goes_there_and_back(target, host):
    array = planish.to_device(host, target)
    assert (array.shape, array.device, array.nbytes) == (host.shape, f"{target}:0", host.nbytes)
    np.testing.assert_array_equal(planish.to_device(array, target).numpy(), host, strict=True)


def test_dlpack_shares_the_memory(target):
    array = planish.to_device(X, target)
    assert array.__dlpack_device__() == ({"cuda": 2, "opencl": 4, "metal": 8}[target], 0)
    assert type(array.__dlpack__(stream=1)).__name__ == "PyCapsule"
    shared = planish.DeviceArray.from_dlpack(Foreign(array))
    copy = planish.DeviceArray.from_dlpack(Copying(array))
    array.copy_from(X + 1)
    del array
    np.testing.assert_array_equal(copy.numpy(), X)
    np.testing.assert_array_equal(shared.numpy(), X + 1)


def test_an_index_out_of_range_is_an_error(target):
    table, picks = planish.te.placeholder((4,), name="table"), planish.te.placeholder((2,), "int32", "picks")
    picked = planish.te.compute((2,), lambda i: table[picks[i]])
    for look_up in (
        planish.compile(lambda x, i: x[i], [X[1], np.int32([0, 0])], target=target),
        planish.te.build(planish.te.create_schedule(picked), [table, picks, picked], target=target),
    ):
        # A third run is where a recorded one would be replayed.
        for _ in range(3):
            assert look_up(X[1], np.int32([3, 0])).tolist() == [7, 4]
        with pytest.raises(planish.Error, match="out of range"):
            look_up(X[1], np.int32([3, 4]))
        assert look_up(X[1], np.int32([1, 2])).tolist() == [5, 6]


def test_results_are_where_the_inputs_are(target):
    model, a, b = difference(target), planish.to_device(X, target), planish.to_device(X + 1, target)
    expected = X[::-1] - 2 * (X + 1)
    assert model.device == f"{target}:0"
    np.testing.assert_array_equal(model(X, X + 1), expected)
    np.testing.assert_array_equal(model.run({"a": a, "b": Foreign(b)})["output"].numpy(), expected)
    # In place, three times over, so that a recorded run meets new contents.
    for _ in range(3):
        expected = a.numpy()[::-1] - 2 * (X + 1)
        model(a, b, a)
        np.testing.assert_array_equal(a.numpy(), expected)


def test_arrays_need_only_the_alignment_of_their_type(target):
    model = planish.compile(lambda a: a * 2 + 1, [np.zeros(64, "f")], target=target)
    source, results = (planish.DeviceArray.empty((72,), device=target) for _ in range(2))
    # The same place three times, so that a recorded run meets new contents.
    for number, first in enumerate([1, 1, 1, 4, 2, 0]):
        values, expected = np.arange(72, dtype="f") + number, np.zeros(72, "f")
        source.copy_from(values)
        results.copy_from(expected)
        model(Part(source, first, 64), Part(results, first, 64, moves_data=target == "cuda"))
        expected[first : first + 64] = values[first : first + 64] * 2 + 1
        np.testing.assert_array_equal(results.numpy(), expected)


def test_an_array_must_lie_within_its_allocation(target):
    model = planish.compile(lambda a: a * 2 + 1, [np.zeros(64, "f")], target=target)
    with pytest.raises(planish.Error, match="input 'a' is larger than its buffer"):
        model(Part(planish.DeviceArray.empty((64,), device=target), 4, 64))


def test_a_result_is_never_overwritten_while_it_is_held(target):
    model, b = difference(target), planish.to_device(X, target)
    held = {}
    for number in range(9):
        result = model(planish.to_device(X * number, target), b)
        if number % 3:
            held[number] = result if number % 3 == 1 else planish.DeviceArray.from_dlpack(Foreign(result))
        del result
    del model
    for number, result in held.items():
        np.testing.assert_array_equal(result.numpy(), X[::-1] * number - 2 * X)


def test_a_step_at_a_time(target):
    model, a, out = difference(target), planish.to_device(X, target), planish.DeviceArray.empty((3, 4), device=target)
    model.set_input(a=a, b=X)
    with pytest.raises(planish.Error, match="input 'b' is in host memory, but others are on the device"):
        model.run()
    model.set_input("b", a)
    a.copy_from(X + 1)
    model.run()
    np.testing.assert_array_equal(model.get_output(0, out), X[::-1] - 2 * X - 1)
    np.testing.assert_array_equal(out.numpy(), X[::-1] - 2 * X - 1)


def test_threads_share_a_model(target):
    model = difference(target)

    def run(number):
        inputs = (planish.to_device(x, target) for x in (X * number, X))
        return model(*inputs).numpy() if number % 2 else model(X * number, X)

    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(run, range(24))):
            np.testing.assert_array_equal(result, X[::-1] * number - 2 * X)


def test_a_host_array_where_a_device_one_is_needed(target):
    model, array = difference(target), planish.to_device(X, target)
    with pytest.raises(planish.Error, match=r"input 'b' is in host memory, where a device array is needed.*to_device"):
        model(array, X)
    with pytest.raises(planish.Error, match="output 'output' is in host memory"):
        model(array, array, X.copy())
    with pytest.raises(planish.Error, match="input 'a' is on another device"):
        difference("native")(array, array)
    with pytest.raises(TypeError, match=r"copy it to the host with numpy\(\)"):
        np.asarray(array)
    with pytest.raises(planish.Error, match=r"cannot copy f32\[4,3\] to f32\[3,4\]"):
        array.copy_from(X.T)


def test_a_device_that_is_not_there(target):
    with pytest.raises(planish.Error, match=f"there is no device {target}:99; the last is {target}:"):
        planish.to_device(X, f"{target}:99")
    with pytest.raises(planish.Error, match=f"there is no device {target}:99"):
        planish.compile(lambda a: a + 1, [X], target=target, device=99)
    with pytest.raises(planish.Error, match="'gpu' is not a device; expected cuda, opencl or metal"):
        planish.to_device(X, "gpu")


def test_running_out_of_device_memory_loses_nothing(target, tmp_path):
    with pytest.raises(planish.Error, match=f"out of device memory: could not allocate {1 << 42} bytes on {target}:0"):
        planish.DeviceArray.empty((1 << 40,), device=target)

    net = Net(n=3)
    x = net.input("n", 1)
    outer = net.op("MatMul", x, net.op("Transpose", x))
    path = net.save(tmp_path / "outer.onnx", net.op("MatMul", outer, x))
    model = planish.compile(path, target=target)
    with pytest.raises(planish.Error, match=f"out of device memory: could not allocate .* on {target}:0"):
        model(np.ones((1 << 20, 1), "f"))
    assert_close(model.run(net.feeds), run_onnxruntime(path, net.feeds))


def test_data_steers_a_run(target, tmp_path):
    """A loop that stops on a condition and stacks its results, and a size that depends on data."""
    net = Net(n=9)
    x = net.input("n")
    body = net.body(i=(TensorProto.INT64, []), go=(TensorProto.BOOL, []), total=(TensorProto.FLOAT, ["n"]))
    grown = body.op("Add", "total", body.op("Abs", x))
    goes_on = body.op("Less", body.op("ReduceSum", grown, keepdims=0), f32(40))
    graph = body.returning(goes_on, grown, body.op("Neg", grown))
    last, stacked = net.op("Loop", np.int64(50), np.bool_(True), x, body=graph, results=2)
    path = net.save(tmp_path / "loop.onnx", last, stacked, net.op("NonZero", net.op("Relu", x)))
    model = planish.compile(path, target=target)
    for values in (net.random(9), net.random(30), -np.ones(2, "f")):
        expected = run_onnxruntime(path, {x: values})
        assert_close(model.run({x: values}), expected)
        on_device = model.run({x: planish.to_device(values, target)})
        assert_close({name: array.numpy() for name, array in on_device.items()}, expected)


def test_a_models_products_go_to_the_vendor(target, tmp_path):
    net = Net()
    path = net.save(tmp_path / "dense.onnx", net.op("Relu", net.op("MatMul", net.input(2, 5, 7), net.random(7, 3))))
    vendor = {"cuda": "cublas", "opencl": "clblast", "metal": "mps"}[target]
    model = planish.compile(path, target=target, libs=vendor)
    assert f"{vendor} matmul" in model.graph_json
    assert_close(model.run(net.feeds), run_onnxruntime(path, net.feeds))
    with pytest.raises(planish.Error, match=f"cannot be handed to 'cblas' on this target; expected {vendor}"):
        planish.compile(path, target=target, libs="cblas")


def test_a_models_convolutions_go_to_the_vendor(target, tmp_path):
    net = Net(n=2)
    x = net.op("Relu", net.conv(net.input("n", 5, 9, 12), 5, 40, (3, 2), pads=[2, 0, 1, 1]))
    x = net.conv(net.conv(x, 40, 4, (3, 3), strides=[2, 1]), 4, 4, (2, 2), dilations=[1, 2])
    path = net.save(tmp_path / "image.onnx", net.conv(x, 4, 6, (1, 1), group=2))
    vendor = {"cuda": "cudnn", "opencl": "clblast", "metal": "mps"}[target]
    model = planish.compile(path, target=target, libs=vendor)
    assert f"{vendor} conv2d" in model.graph_json
    assert_close(model.run(net.feeds), run_onnxruntime(path, net.feeds))
