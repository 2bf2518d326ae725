"""The blocks that networks are made of, and graphs that tempt a pass into a wrong fusion."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.nets import Net, assert_close, f32, run_onnxruntime, run_planish

SAME = {"pads": [1] * 4}
CHANNELS = 34


def residual(net, x):
    y = net.op("Relu", net.batch_norm(net.conv(x, CHANNELS, 48, [3, 3], bias=False, **SAME), 48))
    y = net.batch_norm(net.conv(y, 48, CHANNELS, [3, 3], **SAME), CHANNELS)
    return net.op("Relu", net.op("Add", y, x))


def inverted_residual(net, x):
    y = net.op("Clip", net.conv(x, CHANNELS, 100, [1, 1]), f32(0), f32(1.5))
    y = net.op("HardSwish", net.conv(y, 100, 100, [3, 3], group=100, **SAME))
    return net.op("Add", x, net.conv(y, 100, CHANNELS, [1, 1]))


def squeeze_and_excite(net, x):
    x = net.conv(x, CHANNELS, 40, [1, 1])
    gate = net.conv(net.op("GlobalAveragePool", x), 40, 7, [1, 1])
    gate = net.conv(net.op("Mul", gate, net.op("Sigmoid", gate)), 7, 40, [1, 1])
    return net.op("Mul", x, net.op("HardSigmoid", gate))


def dense(net, x):
    features = [x]
    for channels in (CHANNELS, CHANNELS + 7, CHANNELS + 14):
        y = net.op("Relu", net.batch_norm(net.op("Concat", *features, axis=1), channels))
        features.append(net.conv(y, channels, 7, [3, 3], **SAME))
    return net.op("AveragePool", net.op("Concat", *features, axis=1), kernel_shape=[2, 2], strides=[2, 2])


def inception(net, x):
    pooled = net.op("MaxPool", x, kernel_shape=[3, 3], ceil_mode=1, **SAME)
    branches = [net.conv(x, CHANNELS, 17, [1, 1]), net.conv(x, CHANNELS, 16, [5, 5], pads=[2] * 4), pooled]
    return net.conv(net.op("Relu", net.op("Concat", *branches, axis=1)), CHANNELS + 33, 7, [1, 1])


def shuffle(net, x):
    kept, changed = net.op("Split", x, axis=1, num_outputs=2, results=2)
    y = net.op("Concat", kept, net.conv(changed, 17, 17, [1, 1]), axis=1)
    y = net.op("Transpose", net.op("Reshape", y, [0, 2, 17, 9, 11]), perm=[0, 2, 1, 3, 4])
    return net.conv(net.op("Reshape", y, [0, -1, 9, 11]), CHANNELS, CHANNELS, [3, 3], group=CHANNELS)


def classifier(net, x):
    y = net.op("Flatten", net.op("MaxPool", net.conv(x, CHANNELS, 17, [3, 3]), kernel_shape=[3, 3], strides=[2, 2]))
    y = net.batch_norm(net.op("Gemm", y, net.random(33, 204, scale=0.05), net.random(33), transB=1), 33)
    return net.op("Softmax", net.op("Add", net.op("MatMul", y, net.random(33, 10, scale=0.1)), net.random(10)))


BLOCKS = [residual, inverted_residual, squeeze_and_excite, dense, inception, shuffle, classifier]


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("batch", [1, "batch"])
def test_block(check, block, batch):
    net = Net(batch=3)
    check(net, block(net, net.input(batch, CHANNELS, 9, 11)))


@pytest.mark.parametrize("options", [["--exact"], ["--optimize", "size"]], ids=" ".join)
def test_options_keep_the_answer(check, options):
    net = Net()
    check(net, inverted_residual(net, residual(net, net.input(1, CHANNELS, 17, 17))), options=options)


def test_results_do_not_depend_on_the_thread_count(planish):
    net = Net()
    y = squeeze_and_excite(net, inverted_residual(net, residual(net, net.input(2, CHANNELS, 33, 33))))
    planish("compile", net.save(planish.folder / "model.onnx", y), "-o", "model.so")
    alone = run_planish(planish, "model.so", net.feeds, "--threads", 1)
    for threads in (2, 5):
        assert_close(run_planish(planish, "model.so", net.feeds, "--threads", threads), alone, tolerance=0)


def test_one_library_serves_any_batch_and_image_size(planish):
    net = Net(batch=1, height=8, width=8)
    x = net.input("batch", 3, "height", "width")
    y = residual(net, net.conv(x, 3, CHANNELS, [3, 3], strides=[2, 2], **SAME))
    y = net.op("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], **SAME)
    path = net.save(planish.folder / "model.onnx", y, net.op("GlobalAveragePool", y))
    planish("compile", path, "-o", "model.so")
    for shape in [(1, 3, 1, 1), (2, 3, 17, 33), (7, 3, 8, 7)]:
        feeds = {x: net.random(*shape)}
        assert_close(run_planish(planish, "model.so", feeds), run_onnxruntime(path, feeds))


def test_values_inside_a_fusion_are_also_outputs(check):
    net = Net()
    convolved = net.conv(net.input(1, 7, 9, 9), 7, 17, [3, 3])
    normalised = net.batch_norm(convolved, 17)
    active = net.op("Relu", normalised)
    check(net, convolved, normalised, active, net.op("Add", active, convolved))


def test_shared_weights_are_folded_apart(check):
    net = Net()
    x, weights = net.input(1, 7, 9, 9), net.op("Identity", net.random(17, 7, 3, 3))
    check(net, *(net.batch_norm(net.op("Conv", x, weights), 17) for _ in range(2)))


def test_scales_and_shifts_around_a_convolution(check):
    """As wide as it has channels, so that a factor along the wrong axis still broadcasts."""
    net = Net()
    x = net.input(1, 7, 7, 7)
    padded_after_shift = net.conv(net.batch_norm(x, 7), 7, 7, [3, 3], **SAME)
    shapes = [(7,), (7, 1), (7, 1, 1), (2, 1, 1, 1)]
    scaled = [net.op(op, net.conv(x, 7, 7, [1, 1]), net.random(*shape)) for op in ("Mul", "Add") for shape in shapes]
    check(net, padded_after_shift, *scaled, net.op("Sub", net.random(7, 1, 1), net.conv(x, 7, 7, [1, 1])))


def test_pad_before_a_window(check):
    net = Net()
    x, pads = net.input(1, 7, 9, 9), [0, 0, 1, 2, 0, 0, 2, 1]
    check(
        net,
        net.conv(net.op("Pad", x, pads), 7, 17, [3, 3], strides=[2, 2], **SAME),
        net.conv(net.op("Pad", x, pads, f32(2)), 7, 17, [3, 3]),
        net.op("MaxPool", net.op("Pad", x, pads), kernel_shape=[3, 3]),
        net.op("AveragePool", net.op("Pad", x, pads), kernel_shape=[3, 3], **SAME),
    )


def test_unused_lanes_stay_out_of_later_sums(check):
    """With 7 channels, a vector has lanes to spare, and a reciprocal makes their zeros infinite."""
    net = Net()
    y = net.op("Reciprocal", net.op("Exp", net.conv(net.input(1, 3, 5, 5), 3, 7, [1, 1])))
    y = net.op("Log", net.op("Add", y, np.ones((7, 1, 1), np.float32)))
    check(net, net.conv(y, 7, 3, [3, 3], **SAME), net.op("Softmax", y, axis=1))


def test_inputs_that_are_unused_or_passed_through(check):
    net = Net()
    x, _unused = net.input(7), net.input(3)
    check(net, x, net.op("Neg", x))


def save_with_external_data(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def save_with_typed_fields(model, path):
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel().tolist()))
    onnx.save(model, path)


def save_with_weights_among_the_inputs(model, path):
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    onnx.save(model, path)


def save_without_names(model, path):
    for node in model.graph.node:
        node.ClearField("name")
    model.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    onnx.save(model, path)


@pytest.mark.parametrize(
    "save", [save_with_external_data, save_with_typed_fields, save_with_weights_among_the_inputs, save_without_names]
)
def test_ways_of_saving(planish, save):
    net = Net(8, batch=2)
    y = net.op("Reshape", net.conv(net.input("batch", 3, 5, 5), 3, 7, [3, 3]), [0, -1])
    expected = run_onnxruntime(net.save(planish.folder / "plain.onnx", y), net.feeds)
    # Another folder and no extension: side files are found beside the model, and formats by content.
    path = planish.folder / "elsewhere/model"
    path.parent.mkdir()
    save(net.model(y), path)
    assert_close(run_planish(planish, path, net.feeds), expected)
