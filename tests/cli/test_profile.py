"""bench --profile names the model's own nodes, and counts each step's work at the sizes that were run."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.nets import Net, f32

ODD_NAME = "gate\x1b[2J\nline"
ROWS, WIDTH, TRIPS = 37, 48, 3


def save_model(folder):
    net = Net(n=ROWS)
    x = net.op("MatMul", net.input("n", 64), net.random(64, WIDTH), name="project")
    x = net.op("Relu", x, name=ODD_NAME)

    body = net.body(i=(TensorProto.INT64, []), more=(TensorProto.BOOL, []), h=(TensorProto.FLOAT, ["n", WIDTH]))
    carried = body.op("MatMul", "h", net.random(WIDTH, WIDTH), name="recur")
    trips = net.input(values=np.zeros(TRIPS, "f4"), name="steps")
    net.graph.input[-1].CopyFrom(helper.make_tensor_value_info(trips, TensorProto.FLOAT, ["t"]))
    x = net.op("Loop", net.op("Size", trips), None, x, body=body.returning("more", carried), name="loop")

    x = net.op("Softmax", net.op("Transpose", x, perm=[1, 0], name="flip"), outputs=["weights"])
    net.graph.node[-1].name = ""
    found = net.op("NonZero", net.op("Greater", x, f32(0.01)), name="find")
    net.save(folder / "model.onnx", net.op("Neg", found, name="negate"))
    np.savez(folder / "in.npz", **net.feeds)


def bench(planish, *options):
    return planish("bench", "model.onnx", "--inputs", "in.npz", "--profile", "--seconds=0.01", "--threads=1", *options)


def test_json_gives_nodes_work_and_shares(planish):
    save_model(planish.folder)
    report = json.loads(bench(planish, "--json").stdout)
    steps = report["kernels"]

    def step_with(name):
        return next(step for step in steps if name in [node["name"] for node in step["nodes"]] and "flops" in step)

    project = step_with("project")
    assert (project["name"], project["op_type"]) == ("project", "MatMul")
    assert project["nodes"] == [{"name": "project", "op_type": "MatMul"}, {"name": ODD_NAME, "op_type": "Relu"}]
    assert project["flops"] == 2 * ROWS * 64 * WIDTH
    assert project["bytes"] == 4 * (ROWS * 64 + 64 * WIDTH + ROWS * WIDTH)
    assert step_with("recur")["flops"] == TRIPS * 2 * ROWS * WIDTH * WIDTH

    softmax = step_with("weights")
    assert {"name": "weights", "op_type": "Softmax"} in softmax["nodes"]
    assert (softmax["ceiling"], softmax["flops"]) == ("memory", 0)
    assert any({"name": "flip", "op_type": "Transpose"} in step["nodes"] for step in steps)
    assert ["ceiling" in step for step in steps if step["name"] == "negate"] == [False]

    total = sum(step["median_ms"] for step in steps)
    assert [step["share_of_time"] for step in steps] == pytest.approx([step["median_ms"] / total for step in steps])
    arithmetic_share = project["flops"] / (project["median_ms"] * 1e-3) / (report["peaks_gops"]["f32"] * 1e9)
    if project["ceiling"] == "f32":
        assert project["share_of_ceiling"] == pytest.approx(arithmetic_share)
    else:
        assert project["share_of_ceiling"] >= arithmetic_share


def test_the_table_keeps_names_as_text(planish):
    save_model(planish.folder)
    table = bench(planish).stdout
    assert r"project (MatMul) + gate\x1b[2J\x0aline (Relu)" in table
    assert "\x1b" not in table
    assert "by operator" in table


def test_a_gpu_step_has_its_work_but_no_ceiling(planish):
    net = Net(n=ROWS)
    net.save(planish.folder / "model.onnx", net.op("MatMul", net.input("n", 64), net.random(64, WIDTH)))
    np.savez(planish.folder / "in.npz", **net.feeds)
    (step,) = json.loads(bench(planish, "--json", "--target=opencl").stdout)["kernels"]
    assert step["flops"] == 2 * ROWS * 64 * WIDTH
    assert "ceiling" not in step
