"""compile, run, bench, verify and inspect, as scripts use them."""

import re
import subprocess

import numpy as np

from support.nets import Net, assert_close, load_npz, run_onnxruntime, run_planish


def test_compile_writes_a_library_and_its_header_only(planish, classifier):
    report = planish.json("compile", classifier.path, "-o", "net.so")
    assert {path.name for path in planish.folder.iterdir()} == {"model.onnx", "net.so", "net.h"}
    assert (planish.folder / report["library"]).stat().st_size == report["library_bytes"]
    assert "net_api" in (planish.folder / report["header"]).read_text()
    assert 0 < report["weight_bytes"] < report["library_bytes"] < report["weight_bytes"] + 1e6
    assert {"run_memory_bytes", "cpu_features", "compile_seconds"} <= report.keys()


def test_library_needs_only_libc_and_exports_one_function(planish, classifier):
    planish("compile", classifier.path, "-o", "net.so", "--name", "birds")

    def output_of(*command):
        return subprocess.check_output([*command, planish.folder / "net.so"], text=True)

    assert set(re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic"))) <= {"libc.so.6", "libm.so.6"}
    assert re.findall(r" T (\w+)", output_of("nm", "--dynamic", "--defined-only")) == ["birds_api"]


def test_large_weights_can_be_mapped_by_huge_pages(planish, tmp_path):
    net = Net()
    path = net.save(tmp_path / "m.onnx", net.op("MatMul", net.input(1, 2048, name="x"), net.random(2048, 1100)))
    planish("compile", path, "-o", "m.so")
    segments = subprocess.check_output(["readelf", "--wide", "--segments", planish.folder / "m.so"], text=True)
    offset, address, alignment = re.findall(r"LOAD +(\w+) +(\w+) .* (\w+)", segments)[-1]
    assert ((int(address, 0) - int(offset, 0)) % 2**21, int(alignment, 0)) == (0, 2**21)
    subprocess.run(["strip", planish.folder / "m.so"], check=True)
    feeds = {"x": np.ones((1, 2048), "f")}
    assert_close(run_planish(planish, "m.so", feeds), run_onnxruntime(path, feeds))


def test_compiling_twice_gives_the_same_bytes(planish, classifier):
    libraries = []
    for _ in range(2):
        planish("compile", classifier.path, "-o", "net.so")
        libraries.append((planish.folder / "net.so").read_bytes())
    assert libraries[0] == libraries[1]


def test_a_library_stands_alone_under_any_name(planish, classifier):
    planish("compile", classifier.path, "-o", "my net-v1.2.so")
    (planish.folder / "my net-v1.2.so").rename(planish.folder / "renamed")
    (planish.folder / classifier.path).unlink()
    assert_close(run_planish(planish, "renamed", classifier.feeds), classifier.expected)


def test_shape_pins_a_free_size(planish, classifier):
    planish("compile", classifier.path, "-o", "net.so", "--shape", "data=2x3x16x16")
    assert_close(run_planish(planish, "net.so", classifier.feeds), classifier.expected)
    np.savez(planish.folder / "one.npz", **classifier.feeds | {"data": classifier.feeds["data"][:1]})
    assert "[2,3,16,16]" in planish.error("run", "net.so", "--inputs", "one.npz").replace(" ", "")


def test_shape_frees_pinned_sizes(planish):
    def save(shape):
        net = Net()
        weights = net.random(7, 3, 3, 3)
        return net, net.save(planish.folder / "model.onnx", net.op("Conv", net.input(*shape, name="data"), weights))

    planish("compile", save([1, 3, 8, 8])[1], "-o", "net.so", "--shape", "data=Nx3xHxW")
    net, path = save([2, 3, 17, 5])
    assert_close(run_planish(planish, "net.so", net.feeds), run_onnxruntime(path, net.feeds))


def test_run_takes_an_archive(planish, classifier, model_or_library):
    assert_close(run_planish(planish, model_or_library, classifier.feeds), classifier.expected)


def test_run_takes_a_file_for_each_input(planish, classifier, model_or_library):
    np.save(planish.folder / "a.npy", np.asfortranarray(classifier.feeds["data"]))
    np.save(planish.folder / "b=c.npy", classifier.feeds["offset"])
    planish("run", "--input", "offset=b=c.npy", "--input", "data=a.npy", model_or_library, "-o", "out.npz")
    assert_close(load_npz(planish.folder / "out.npz"), classifier.expected)


def test_bench(planish, model_or_library):
    report = planish.json("bench", model_or_library, "--threads", 1)
    assert 0 < report["min_ms"] <= report["median_ms"]


def test_profile_names_the_layers(planish, model_or_library):
    table = planish("bench", model_or_library, "--profile").stdout
    assert all(word in table for word in ["stem", "head", "peak"]), table


def test_inspect_shows_inputs_and_outputs(planish, model_or_library):
    text = planish("inspect", model_or_library).stdout.replace(" ", "")
    assert all(word in text for word in ["data", "[batch,3,16,16]", "offset", "scores", "[batch,10]"]), text
    report = planish.json("inspect", model_or_library)
    assert [tensor["name"] for tensor in report["inputs"]] == ["data", "offset"]
    assert [tensor["name"] for tensor in report["outputs"]] == ["scores"]


def test_verify_fails_where_the_last_bits_decide_the_answer(planish):
    """The kernel's sum is within its bound, but the model keeps only what rounding left of it."""
    net = Net()
    total = net.op("MatMul", net.input(3, 300), net.random(300, 33))
    y = net.op("Sin", net.op("Mul", total, np.float32(1e8)), outputs=["lost"])
    result = planish("verify", net.save(planish.folder / "model.onnx", y), status=1)
    assert "lost" in result.stdout + result.stderr
