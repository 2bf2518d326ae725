"""Convolution and pooling: windows of every kind, on sizes that fill no vector or tile."""

import numpy as np
import pytest

from support.nets import Net

# The input's shape, the number of filters, the kernel, and the attributes.
CONVS = {
    "1d": ((2, 5, 33), 7, [3], {"pads": [2, 1]}),
    "1d-strided-dilated-grouped": ((1, 6, 40), 9, [4], {"strides": [3], "dilations": [2], "group": 3}),
    "3d": ((1, 3, 5, 7, 6), 17, [3, 2, 3], {"pads": [1, 0, 1, 1, 1, 0], "strides": [1, 2, 1]}),
    "3d-depthwise": ((2, 5, 4, 5, 6), 5, [3, 3, 3], {"pads": [1] * 6, "group": 5}),
    "stem": ((1, 3, 33, 31), 64, [7, 7], {"pads": [3] * 4, "strides": [2, 2]}),
    "1x1": ((2, 33, 7, 7), 17, [1, 1], {}),
    "1x1-strided": ((1, 64, 7, 9), 80, [1, 1], {"strides": [2, 2]}),
    "1x1-padded": ((1, 17, 3, 3), 16, [1, 1], {"pads": [1, 2, 0, 1]}),
    "3x3-wide": ((1, 64, 17, 14), 64, [3, 3], {"pads": [1] * 4}),
    "3x3-wide-unpadded": ((2, 65, 13, 15), 49, [3, 3], {}),
    "3x3-wide-uneven-pads": ((1, 48, 12, 12), 48, [3, 3], {"pads": [2, 0, 3, 1]}),
    "3x3-deep": ((1, 256, 7, 7), 128, [3, 3], {"pads": [1] * 4}),
    "3x3-strided": ((1, 32, 17, 16), 33, [3, 3], {"pads": [1] * 4, "strides": [2, 2]}),
    "3x3-dilated": ((1, 32, 17, 17), 32, [3, 3], {"pads": [2] * 4, "dilations": [2, 2]}),
    "one-pixel": ((1, 33, 1, 1), 7, [3, 3], {"pads": [1] * 4}),
    "one-channel": ((3, 1, 9, 9), 1, [5, 5], {}),
    "whole-image": ((2, 7, 5, 6), 17, [5, 6], {"bias": False}),
    "1x7": ((1, 17, 9, 9), 17, [1, 7], {"pads": [0, 3, 0, 3], "kernel_shape": [1, 7]}),
    "stride-beyond-kernel": ((1, 7, 17, 17), 7, [2, 2], {"strides": [3, 5]}),
    "depthwise": ((1, 33, 17, 17), 33, [3, 3], {"pads": [1] * 4, "group": 33}),
    "depthwise-5x5-strided": ((2, 72, 14, 13), 72, [5, 5], {"pads": [2] * 4, "strides": [2, 2], "group": 72}),
    "depthwise-dilated": ((1, 7, 9, 9), 7, [3, 3], {"pads": [3] * 4, "dilations": [3, 2], "group": 7}),
    "depthwise-multiplier": ((1, 7, 9, 9), 21, [3, 3], {"group": 7}),
    "groups-of-8": ((1, 104, 7, 7), 104, [3, 3], {"pads": [1] * 4, "group": 13}),
    "groups-of-4-dilated": ((2, 20, 9, 17), 20, [3, 5], {"pads": [2, 4, 1, 0], "dilations": [2, 2], "group": 5}),
    "groups-of-2-1d": ((1, 34, 301), 34, [7], {"pads": [3, 3], "strides": [2], "group": 17}),
    "two-filters": ((1, 49, 6, 17), 2, [3, 3], {"pads": [1] * 4}),
    "groups-of-32": ((1, 64, 14, 14), 64, [3, 3], {"pads": [1] * 4, "group": 2}),
    "groups-1x1": ((1, 21, 5, 5), 3, [1, 1], {"group": 3}),
    "same-upper": ((1, 7, 8, 9), 7, [4, 3], {"auto_pad": "SAME_UPPER", "strides": [1, 2]}),
    "same-lower": ((1, 7, 8, 8), 7, [4, 3], {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
    "same-needing-no-pad": ((1, 7, 8, 8), 7, [1, 1], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "valid": ((1, 7, 8, 9), 7, [3, 3], {"auto_pad": "VALID", "strides": [2, 2]}),
}

# The input's shape, the kernel, and the attributes.
POOLS = {
    "2x2": ((2, 17, 8, 7), [2, 2], {"strides": [2, 2]}),
    "padded": ((1, 33, 9, 8), [3, 3], {"strides": [2, 2], "pads": [1] * 4}),
    "uneven-pads": ((1, 7, 7, 7), [3, 2], {"pads": [2, 0, 1, 1]}),
    "ceil": ((1, 7, 8, 9), [3, 3], {"strides": [2, 2], "ceil_mode": 1}),
    "ceil-padded": ((1, 7, 8, 8), [3, 3], {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    "ceil-drops-window-in-padding": ((1, 3, 5, 5), [2, 2], {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    "dilated": ((1, 7, 11, 11), [3, 2], {"dilations": [2, 3], "pads": [1] * 4}),
    "same-upper": ((1, 3, 8, 7), [3, 2], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "same-lower": ((1, 3, 8, 7), [3, 2], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    "1d": ((2, 7, 17), [4], {"strides": [3], "pads": [1, 2]}),
    "3d": ((1, 3, 5, 6, 7), [2, 3, 2], {"strides": [2, 1, 2], "pads": [0, 1, 1, 1, 1, 0]}),
}


@pytest.mark.parametrize("case", CONVS)
def test_conv(check, case):
    shape, filters, kernel, attributes = CONVS[case]
    net = Net()
    check(net, net.conv(net.input(*shape), shape[1], filters, kernel, **attributes))


@pytest.mark.parametrize("seed", range(12))
def test_random_conv(check, seed):
    net = Net(seed=seed)

    def pick(choices, count=None):
        return net.rng.choice(choices, count).tolist()

    group, kernel, dilations = pick([1, 1, 2, 7]), pick([1, 2, 3, 5], 2), pick([1, 1, 2], 2)
    channels, filters = (group * count for count in pick([1, 7, 17, 33], 2))
    image = np.multiply(np.subtract(kernel, 1), dilations) + pick([1, 7, 17], 2)
    x = net.input(pick([1, 2]), channels, *image.tolist())
    window = {"strides": pick([1, 2, 3], 2), "pads": pick([0, 1, 2], 4), "dilations": dilations}
    check(net, net.conv(x, channels, filters, kernel, group=group, **window))


def test_conv_with_weights_as_inputs(check):
    net = Net()
    check(net, net.op("Conv", net.input(1, 7, 9, 9), net.input(17, 7, 3, 3), net.input(17), pads=[1] * 4))


@pytest.mark.parametrize("case", POOLS)
def test_pools(check, case):
    shape, kernel, attributes = POOLS[case]
    net = Net(opset=22)
    # All negative, so that a maximum which sees padding as zero is wrong.
    x = net.input(values=-np.abs(net.random(*shape)) - 1)
    largest = net.op("MaxPool", x, kernel_shape=kernel, **attributes)
    means = [net.op("AveragePool", x, kernel_shape=kernel, count_include_pad=count, **attributes) for count in (0, 1)]
    check(net, largest, *means)


@pytest.mark.parametrize("shape", [(2, 33, 7, 7), (1, 7, 1, 1), (2, 5, 17), (1, 3, 2, 3, 4)], ids=str)
def test_global_pools(check, shape):
    net = Net()
    x = net.input(*shape)
    check(net, net.op("GlobalAveragePool", x), net.op("GlobalMaxPool", x))


@pytest.mark.parametrize(("opset", "shape"), [(7, (2, 7, 5, 5)), (9, (3, 17)), (15, (1, 33, 9))], ids=str)
def test_batch_normalization(check, opset, shape):
    net = Net(opset)
    x = net.input(*shape)
    check(net, net.batch_norm(x, shape[1]), net.batch_norm(x, shape[1], epsilon=0.25))
