import pytest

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
