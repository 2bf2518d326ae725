"""planish.ray, against the same model in one process."""

import os
import runpy
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import ray
from ray.data import ActorPoolStrategy

import planish as pl
from planish.ray import Predictor, for_worker, map_batches
from support.manual import snippets
from support.nets import Net, assert_close, run_onnxruntime

ROWS = 203


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = tmp_path_factory.mktemp("job") / "model.onnx"
    net = Net(batch=ROWS)
    features = net.op("Relu", net.conv(net.input("batch", 3, 8, 8, name="data"), 3, 17, [3, 3]))
    net.save(path, net.op("GlobalAveragePool", features, outputs=["scores"]))
    return path, net.feeds["data"], run_onnxruntime(path, net.feeds)


def dataset_of(pictures):
    return ray.data.from_items([{"id": i, "picture": row} for i, row in enumerate(pictures)], override_num_blocks=25)


def in_order(dataset, column):
    rows = sorted(dataset.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(ROWS))
    return np.stack([row[column] for row in rows])


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_any_number_of_rows_suits_any_model(job, batch):
    path, pictures, expected = job
    predict = Predictor(pl.compile(path, shape={"data": (batch, 3, 8, 8)}))
    for rows in (1, 4, 7):
        assert_close(predict({"data": pictures[:rows]}), {"scores": expected["scores"][:rows]})
    assert predict({"data": pictures[:0]})["scores"].shape == (0, 17, 1, 1)


def test_columns_take_the_type_of_the_input_unless_values_would_change():
    predict = Predictor(pl.compile(lambda x: x + 1, np.zeros((1, 2), np.int8)))
    lists = np.empty(2, object)
    lists[:] = [[1, 2], [3, 4]]
    for column in (lists, np.array([[1.0, 2], [3, 4]])):
        assert predict({"x": column})["output"].tolist() == [[2, 3], [4, 5]]
    for column in ([[1, 300]], [[1, 0.5]], [[1, np.nan]], [["1", "2"]]):
        with pytest.raises(pl.Error, match="cannot hold"):
            predict({"x": column})
    lists[1] = [3]
    with pytest.raises(pl.Error, match="pad them"):
        predict({"x": lists})


def test_mistakes_are_named():
    x = np.zeros((2, 3), np.float32)
    model = pl.compile(lambda x: x.sum(axis=0), x)
    for message, mistake in {
        "no column 'x'": lambda: Predictor(model)({"y": x}),
        "needs 2 rows": lambda: Predictor(model)({"x": x}),
        "inputs are": lambda: Predictor(model, {"y": "x"}),
        "cannot be kept": lambda: Predictor(model, keep="output"),
        "same first axis": lambda: Predictor(pl.compile(lambda x, y: x + y, [x, x[0]])),
    }.items():
        with pytest.raises(pl.Error, match=message):
            mistake()
    with pytest.raises(TypeError, match="is a str"):
        Predictor("model.onnx")


def test_a_job_gives_what_one_process_does(cluster, job):
    path, pictures, expected = job
    options = {"columns": {"data": "picture"}, "keep": ["id"], "batch_size": 16}
    scores = in_order(map_batches(dataset_of(pictures), path, compute=ActorPoolStrategy(size=2), **options), "scores")
    np.testing.assert_array_equal(scores, pl.compile(path)(pictures))
    assert_close({"scores": scores}, expected)


def test_a_job_survives_a_killed_worker(cluster, job, tmp_path):
    path, pictures, _ = job

    class Mortal(Predictor):
        def __call__(self, batch):
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            deadline = time.monotonic() + 120
            while len(list(tmp_path.glob("node-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)  # So that neither node can do all the work.
            outputs = super().__call__(batch)
            if ROWS // 2 in batch["id"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return outputs

    model = pl.compile(path)
    # No node has room for both workers.
    dataset = dataset_of(pictures).map_batches(
        Mortal,
        fn_constructor_args=(model, {"data": "picture"}, ["id"]),
        batch_size=4,
        num_cpus=2,
        compute=ActorPoolStrategy(size=2),
    )
    np.testing.assert_array_equal(in_order(dataset, "scores"), model(pictures))
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2


def test_a_worker_keeps_to_its_cpus_and_does_not_compile(cluster):
    x = np.ones((256, 256), np.float32)
    model = ray.put(pl.compile(lambda a: a @ a, x, threads=8))

    @ray.remote(max_calls=1)
    def count_threads(references):
        def ours():
            names = (task / "comm" for task in Path("/proc/self/task").iterdir())
            return sum(name.read_text() == "planish-test\n" for name in names)

        module = for_worker(references[0])
        # New threads inherit this name, which tells them from Ray's.
        Path("/proc/thread-self/comm").write_text("planish-test")
        assert (module(x) == 256).all()
        return ours()

    cached = sorted(Path(os.environ["PLANISH_CACHE_DIR"]).rglob("*"))
    assert [ray.get(count_threads.options(num_cpus=share).remote([model])) for share in (0.5, 3)] == [1, 3]
    assert sorted(Path(os.environ["PLANISH_CACHE_DIR"]).rglob("*")) == cached


def test_the_example_serves(cluster, capsys):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    runpy.run_path(str(Path(__file__).parents[2] / "examples/ray/serve.py"))["main"](port)
    assert "the server answers" in capsys.readouterr().out


def test_the_manual(cluster, job, tmp_path, monkeypatch):
    path, pictures, _ = job
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").symlink_to(path)
    names = {"dataset": dataset_of(pictures)}
    for language, text in snippets("ray.md"):
        assert language == "python"
        exec(text, names)
    np.testing.assert_array_equal(in_order(names["results"], "scores"), names["model"](pictures))
