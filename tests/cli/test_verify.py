from html.parser import HTMLParser

import numpy as np

from support.nets import Net, run_onnxruntime

HOSTILE = '</td><script>alert("&amp;")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def two_layers(folder):
    net = Net()
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype("f4")
    hidden = net.op("Relu", net.op("MatMul", net.input(3, 8, name="x"), weights, name=HOSTILE), name="relu")
    return net.save(folder / "model.onnx", net.op("MatMul", hidden, weights, name="second", outputs=["y"]))


def test_layers_have_the_models_names_which_stay_text(planish):
    report = planish.json("verify", two_layers(planish.folder), "--report", "page.html")
    assert [(layer["name"], layer["nodes"]) for layer in report["layers"]] == [
        (HOSTILE, [HOSTILE, "relu"]),
        ("second", ["second"]),
    ]
    assert all(0 < layer["error"] < layer["bound"] < 1e-3 for layer in report["layers"])
    assert (report["passed"], report["first_out_of_bounds"]) == (True, None)
    page = Page((planish.folder / "page.html").read_text())
    assert HOSTILE in page.texts
    assert not page.tags & {"script", "img", "link"}


def test_another_runtimes_outputs(planish):
    path = two_layers(planish.folder)
    feeds = {"x": np.linspace(-1, 1, 24, dtype="f4").reshape(3, 8)}
    np.savez(planish.folder / "in.npz", **feeds)
    right = run_onnxruntime(path, feeds)["y"]
    command = ["verify", path, "--inputs=in.npz", "--expect=out.npz"]
    np.savez(planish.folder / "out.npz", right)
    assert planish.json(*command)["expected"][0]["passed"]
    np.savez(planish.folder / "out.npz", y=right + 0.1)
    assert "not of those expected" in planish(*command, status=1).stdout
    np.savez(planish.folder / "out.npz", z=right)
    assert "no output 'z'; it has y" in planish.error(*command)
    np.savez(planish.folder / "out.npz", y=right.T)
    assert "f32[8,3], but these inputs give f32[3,8]" in planish.error(*command)
    assert "--inputs" in planish.error("verify", path, "--expect=out.npz", status=2)


def test_conform(planish):
    report = planish.json("conform")
    assert report["passed"]
    assert {"MATMUL", "CONV2D", "AVG_POOL2D", "REDUCE_SUM", "EXP"} <= {row["operator"] for row in report["operators"]}
    assert any("Winograd" in row["form"] for row in report["operators"])
