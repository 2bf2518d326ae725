"""DFT and STFT. The importer's transforms are those of lazy arrays, whose tests try many more lengths."""

import numpy as np

from support.nets import Net


def test_transforms_of_inputs_and_of_weights(agree):
    net = Net(batch=3)
    frames = net.op("STFT", net.input("batch", 160, 1), np.int64(7), net.random(132))
    # The interpreter computes this one while compiling.
    spectrum = net.op("DFT", net.random(1, 67, 2), None, np.int64(1), inverse=1)
    agree(net, net.op("Mul", frames, spectrum))
