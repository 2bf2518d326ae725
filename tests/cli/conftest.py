from dataclasses import dataclass

import pytest

from support.nets import Net, run_onnxruntime


@dataclass
class Classifier:
    path: str
    feeds: dict
    expected: dict


@pytest.fixture
def classifier(tmp_path):
    """model.onnx in the test's folder: data f32[batch,3,16,16] and offset f32[10] give scores f32[batch,10]."""
    net = Net(batch=2)
    x = net.conv(net.input("batch", 3, 16, 16, name="data"), 3, 17, [3, 3], pads=[1] * 4, name="stem")
    x = net.op("Flatten", net.op("GlobalAveragePool", net.op("Relu", x)))
    scores = net.op("Gemm", x, net.random(17, 10), net.input(10, name="offset"), name="head", outputs=["scores"])
    path = net.save(tmp_path / "model.onnx", scores)
    return Classifier(path.name, net.feeds, run_onnxruntime(path, net.feeds))


@pytest.fixture(params=["model", "library"])
def model_or_library(request, planish, classifier):
    if request.param == "model":
        return classifier.path
    planish("compile", classifier.path, "-o", "model.so")
    return "model.so"
