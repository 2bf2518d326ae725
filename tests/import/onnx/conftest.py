import pytest

import planish as package
from support.nets import assert_close, run_onnxruntime, run_planish


@pytest.fixture
def check(planish):
    """Holds the compiled net to ONNX Runtime, and then the reference interpreter to the compiled net."""

    def check(net, *outputs, options=()):
        path = net.save(planish.folder / "model.onnx", *outputs)
        expected = run_onnxruntime(path, net.feeds)
        assert_close(run_planish(planish, path, net.feeds, *options), expected)
        planish("verify", path, *options)

    return check


@pytest.fixture
def agree(tmp_path):
    """Holds one library to ONNX Runtime on the net's own inputs, and on each of `others`. Returns the library."""

    def agree(net, *outputs, others=(), **options):
        path = net.save(tmp_path / "model.onnx", *outputs)
        model = package.compile(path, **options)
        for feeds in [{}, *others]:
            assert_close(model.run(net.feeds | feeds), run_onnxruntime(path, net.feeds | feeds))
        return model

    return agree
