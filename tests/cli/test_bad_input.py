"""Bad input gets a message that says what would work, and leaves no file behind."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.nets import Net

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 46807446\n"


@pytest.fixture
def refusal(planish):
    """The message of a command that must fail and leave the folder as it was."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in planish.folder.rglob("*")}

    def refusal(*arguments, status=1):
        before = contents()
        result = planish(*arguments, status=status)
        assert contents() == before
        assert result.stdout == ""
        return result.stderr

    return refusal


def assert_mentions(message, *words):
    missing = [word for word in words if word not in message and word not in message.replace(" ", "")]
    assert not missing, message


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_truncated_model(planish, refusal, classifier, share):
    whole = (planish.folder / classifier.path).read_bytes()
    (planish.folder / "cut.onnx").write_bytes(whole[: int(len(whole) * share)])
    message = refusal("compile", "cut.onnx", "-o", "out.so")
    assert "cut.onnx" in message
    assert any(word in message for word in ["truncated", "cut short", "empty"]), message


@pytest.mark.parametrize("command", [["compile", "-o", "out.so"], ["bench"], ["verify"], ["inspect"]], ids=" ".join)
def test_git_lfs_pointer(planish, refusal, command):
    (planish.folder / "model.onnx").write_text(LFS_POINTER)
    assert_mentions(refusal(*command, "model.onnx"), "model.onnx", "LFS", "git lfs pull")


def test_files_that_are_not_models(planish, refusal):
    (planish.folder / "page.onnx").write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    np.savez(planish.folder / "tensors.npz", a=np.ones(3))
    for name in ["page.onnx", "tensors.npz", "absent.onnx"]:
        assert name in refusal("compile", name, "-o", "out.so")


def test_truncated_library(planish, refusal, classifier):
    planish("compile", classifier.path, "-o", "model.so")
    library = planish.folder / "model.so"
    library.write_bytes(library.read_bytes()[: library.stat().st_size // 2])
    assert "model.so" in refusal("bench", "model.so")


def test_missing_external_weights(planish, refusal, classifier):
    path = planish.folder / classifier.path
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    (planish.folder / "weights.bin").unlink()
    assert "weights.bin" in refusal("compile", path, "-o", "out.so")


def test_failure_keeps_the_earlier_library(planish, refusal, classifier):
    planish("compile", classifier.path, "-o", "model.so")
    (planish.folder / classifier.path).write_text(LFS_POINTER)
    assert "LFS" in refusal("compile", classifier.path, "-o", "model.so")


def test_output_that_cannot_be_written(planish, refusal, classifier):
    assert "nowhere" in refusal("compile", classifier.path, "-o", "nowhere/out.so")
    (planish.folder / "out.h").mkdir()
    assert "out.h" in refusal("compile", classifier.path, "-o", "out.so")


def test_output_never_replaces_the_model(refusal, classifier):
    assert classifier.path in refusal("compile", classifier.path, "-o", classifier.path, status=2)


def test_every_unsupported_operator_is_listed_with_its_node(planish, refusal):
    net = Net()
    x = net.op("Relu", net.input(1, 3, 8, 8))
    x = net.op("Frobnicate", x, name="first/odd", domain="com.example")
    x = net.op("Twiddle", net.op("Relu", x), name="second/odd", domain="com.example")
    x = net.op("Frobnicate", x, name="third/odd", domain="com.example")
    path = net.save(planish.folder / "model.onnx", x)
    words = ["Frobnicate", "Twiddle", "com.example", "first/odd", "second/odd", "third/odd"]
    assert_mentions(refusal("compile", path, "-o", "out.so"), *words)
    assert_mentions(planish("inspect", path).stdout, "Frobnicate", "Twiddle", "first/odd")


MALFORMED_NODES = {
    "channels": lambda net, x: net.op("Conv", x, net.random(4, 5, 3, 3), name="culprit"),
    "zero-stride": lambda net, x: net.op("Conv", x, net.random(4, 3, 3, 3), strides=[0, 0], name="culprit"),
    "zero-groups": lambda net, x: net.op("Conv", x, net.random(4, 3, 3, 3), group=0, name="culprit"),
    "short-pads": lambda net, x: net.op("MaxPool", x, kernel_shape=[2, 2], pads=[1], name="culprit"),
    "no-kernel": lambda net, x: net.op("MaxPool", x, name="culprit"),
    "missing-operand": lambda net, x: net.op("Add", x, name="culprit"),
    "undefined-operand": lambda net, x: net.op("Add", x, "nothing", name="culprit"),
    "cycle": lambda net, x: net.op("Add", x, "self", outputs=["self"], name="culprit"),
    "broadcast": lambda net, x: net.op("Add", x, net.random(5), name="culprit"),
    "mixed-types": lambda net, x: net.op("Add", x, [1], name="culprit"),
    "reshape": lambda net, x: net.op("Reshape", x, [7, -1], name="culprit"),
    "perm": lambda net, x: net.op("Transpose", x, perm=[0, 0, 1, 2], name="culprit"),
    "axis": lambda net, x: net.op("Softmax", x, axis=4, name="culprit"),
    "index": lambda net, x: net.op("Gather", x, [3], axis=1, name="culprit"),
    "zero-step": lambda net, x: net.op("Slice", x, [0], [2], [1], [0], name="culprit"),
}


@pytest.mark.parametrize("case", MALFORMED_NODES)
def test_malformed_node_is_named(planish, refusal, case):
    net = Net()
    y = MALFORMED_NODES[case](net, net.input(1, 3, 8, 8))
    net.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, None))
    onnx.save(helper.make_model(net.graph, opset_imports=[helper.make_opsetid("", 20)]), planish.folder / "model.onnx")
    assert "culprit" in refusal("compile", "model.onnx", "-o", "out.so")


# How to spoil the inputs, and what the message must then mention.
WRONG_INPUTS = {
    "name": (lambda data, offset: {"image": data, "offset": offset}, ["image", "data"]),
    "missing": (lambda data, offset: {"data": data}, ["offset"]),
    "type": (lambda data, offset: {"data": data.astype(np.int32), "offset": offset}, ["data", "i32", "f32"]),
    "shape": (lambda data, offset: {"data": data[..., :9], "offset": offset}, ["data", "2,3,16,9]", "3,16,16]"]),
    "rank": (lambda data, offset: {"data": data[0, 0], "offset": offset}, ["data", "[16,16]", "3,16,16]"]),
}


@pytest.mark.parametrize("case", WRONG_INPUTS)
def test_wrong_inputs(planish, refusal, classifier, model_or_library, case):
    spoil, words = WRONG_INPUTS[case]
    np.savez(planish.folder / "in.npz", **spoil(**classifier.feeds))
    assert_mentions(refusal("run", model_or_library, "--inputs", "in.npz", "-o", "out.npz"), *words)


def test_inputs_that_disagree_on_a_free_size(planish, refusal):
    net = Net(batch=2)
    path = net.save(planish.folder / "model.onnx", net.op("Add", net.input("batch", 7), net.input("batch", 7)))
    np.savez(planish.folder / "in.npz", x0=net.random(2, 7), x1=net.random(5, 7))
    assert_mentions(refusal("run", path, "--inputs", "in.npz", "-o", "out.npz"), "batch", "2", "5")


def test_unknown_names_get_the_known_ones(refusal, classifier):
    assert_mentions(refusal("compile", "zoo:resnet19", "-o", "out.so"), "resnet19", "resnet18", "resnet50")
    message = refusal("compile", classifier.path, "-o", "out.so", "--shape", "image=1x3x16x16")
    assert_mentions(message, "image", "data")


@pytest.mark.parametrize(
    "options",
    [["--optimize", "fun"], ["--target", "z80"], ["--shape", "data"], ["--name", "1 bad"], ["--frobnicate"]],
    ids=" ".join,
)
def test_bad_options_exit_with_2(refusal, classifier, options):
    assert options[-1] in refusal("compile", classifier.path, "-o", "out.so", *options, status=2)


def test_missing_arguments_exit_with_2(refusal, classifier):
    assert "MODEL" in refusal("compile", "-o", "out.so", status=2)
    assert "NAME=" in refusal("run", classifier.path, "--input", "data.npy", status=2)
    assert "--threads" in refusal("bench", classifier.path, "--threads", "-1", status=2)
