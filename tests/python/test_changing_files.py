"""What was opened from a file keeps its values, or says that the file changed, whatever happens to the file."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import planish as pl

# Files of up to 1 MiB are copied, and larger ones mapped.
WIDTHS = pytest.mark.parametrize("width", [16, 640], ids=["small", "large"])
LARGE = 640
PRODUCT = "g(float[N,{0}] x) => (float[N,{0}] y) {{ y = MatMul(x, w) }}"
# A session compiles this again for each value of `axes`.
REDUCTION = "g(float[N,{0}] x, int64[1] axes) => (float[?,?] y) {{ p = MatMul(x, w)  y = ReduceMax(p, axes) }}"


def save_model(path, gain, width, text=PRODUCT, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text.format(width))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(width, dtype="f4") * gain, "w"))
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return path


def gain_of(model, width):
    [gain] = np.unique(model(np.ones((2, width), "f4")))
    return gain


CHANGES = {
    "rewritten": lambda new, path: path.write_bytes(new.read_bytes()),
    "cp": lambda new, path: subprocess.run(["cp", new, path], check=True, timeout=30),
    "truncated": lambda _, path: os.truncate(path, 10),
    "replaced": lambda new, path: shutil.copy(new, path.with_suffix(".new")).replace(path),
}
EVERY_CHANGE = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def python(program, folder, **options):
    prelude = "import os, sys, numpy as np, planish as pl\n"
    result = subprocess.run(
        [sys.executable, "-c", prelude + program], cwd=folder, capture_output=True, text=True, timeout=30, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """WIDTH/GAIN/ has whole.so, and bare.so with bare.params."""
    folder = tmp_path_factory.mktemp("libraries")
    for width in (16, LARGE):
        (folder / str(width)).mkdir()
        for gain in (2, 3):
            place = folder / str(width) / str(gain)
            model = pl.compile(save_model(place / "model.onnx", gain, width))
            model.export(place / "whole.so")
            model.export(place / "bare.so", params=place / "bare.params")
    return folder


@WIDTHS
@EVERY_CHANGE
def test_a_model_exports_what_it_runs(tmp_path, width, change):
    model = pl.compile(save_model(tmp_path / "m.onnx", 2, width))
    change(save_model(tmp_path / "new.onnx", 3, width), tmp_path / "m.onnx")
    model.export(tmp_path / "m.so")
    assert gain_of(model, width) == gain_of(pl.load_module(tmp_path / "m.so"), width) == 2


@WIDTHS
@EVERY_CHANGE
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_a_session_serves_one_model(tmp_path, width, change, name):
    options = {"save_as_external_data": name == "m.data", "location": "m.data", "size_threshold": 0}
    old, new = (save_model(tmp_path / f"{gain}/m.onnx", gain, width, REDUCTION, **options) for gain in (2, 3))
    session = pl.InferenceSession(old)
    change(new.with_name(name), old.with_name(name))
    for axis in (0, 1):
        assert session.run(None, {"x": np.ones((2, width), "f4"), "axes": np.array([axis])})[0].max() == 2


@WIDTHS
@EVERY_CHANGE
def test_a_module_keeps_its_library_and_parameters(libraries, tmp_path, width, change):
    shutil.copytree(libraries / f"{width}/2", tmp_path, dirs_exist_ok=True)
    whole = pl.load_module(tmp_path / "whole.so")
    bare = pl.load_module(tmp_path / "bare.so", params=tmp_path / "bare.params")
    assert gain_of(whole, width) == gain_of(bare, width) == 2
    for name in ("whole.so", "bare.so", "bare.params"):
        change(libraries / f"{width}/3" / name, tmp_path / name)
    for module in (whole, bare):
        assert gain_of(module, width) == gain_of(pickle.loads(pickle.dumps(module)), width) == 2
    if change is not CHANGES["truncated"]:
        assert gain_of(pl.load_module(tmp_path / "whole.so"), width) == 3


def test_large_weights_are_shared_and_leave_nothing_behind(libraries):
    program = """
def holdings():
    return len(os.listdir("/proc/self/fd")), "planish-leases" in "".join(
        open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task"))
def resident_kb():
    mappings = open("/proc/self/smaps").read().split("VmFlags")
    return sum(int(each.split("Rss:")[1].split()[0]) for each in mappings if os.path.abspath("whole.so") in each)
before = holdings()
module = pl.load_module("whole.so", threads=1)
module(np.ones((1, 640), "f4"))
print(resident_kb() > 1500, holdings()[1])
del module
print(holdings()[0] == before[0], resident_kb())
"""
    assert python(program, libraries / f"{LARGE}/2") == ["True True", "True 0"]


@pytest.mark.parametrize("size", [12, 1 << 19])
@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open for writing"])
def test_saving_back_through_an_open_file(tmp_path, size, is_open):
    values, path = np.arange(size, dtype="f4"), tmp_path / "a.npy"
    np.save(path, values)
    with path.open("r+b" if is_open else "rb"):
        loaded = pl.load(path)
    with path.open("wb") as file:
        pl.save(file, loaded)
    np.testing.assert_array_equal(np.load(path), values)


def test_a_writer_that_has_the_file_mapped(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (1 << 19,))
    mapped[:] = 2
    loaded = pl.load(tmp_path / "a.npy")
    mapped[:] = 3
    assert set(np.asarray(loaded)) == {2}


def test_shards_stay_one_set(planish, tmp_path):
    def shard(gain):
        save_file({name: np.full(1 << 19, gain, "f4") for name in "ab"}, tmp_path / "in")
        (tmp_path / str(gain)).mkdir()
        planish("convert", "in", f"{gain}/model.safetensors", "--shard-size", "3MB")
        return tmp_path / str(gain)

    loaded = pl.load(shard(2))
    pl.eval(loaded["a"])
    shutil.copytree(shard(3), tmp_path / "2", dirs_exist_ok=True)
    assert set(np.asarray(loaded["a"])) == set(np.asarray(loaded["b"])) == {2}


@pytest.mark.parametrize("parent", ["keeps it", "drops it", "has ended"])
def test_a_forked_child_keeps_its_weights(libraries, tmp_path, parent):
    shutil.copytree(libraries / f"{LARGE}/2", tmp_path, dirs_exist_ok=True)
    program = f"""
module = pl.load_module("whole.so", threads=1)
reader, writer = os.pipe()
if os.fork() == 0:
    os.close(writer)
    os.read(reader, 1)
    open("whole.so", "w").close()
    print(module(np.ones((1, 640), "f4")).max(), flush=True)
    os._exit(0)
if {parent!r} == "has ended":
    os._exit(0)
if {parent!r} == "drops it":
    del module
os.close(writer)
assert os.wait()[1] == 0
assert {parent!r} == "drops it" or module(np.ones((1, 640), "f4")).max() == 2
"""
    assert python(program, tmp_path) == ["2.0"]


def test_runs_go_on_while_the_file_is_rewritten(libraries, tmp_path):
    program = f"""
import shutil, subprocess
for _ in range(5):
    shutil.copy("{libraries}/640/2/whole.so", "m.so")
    module = pl.load_module("m.so", threads=2)
    writer = subprocess.Popen(["cp", "{libraries}/640/3/whole.so", "m.so"])
    while writer.poll() is None:
        assert (module(np.ones((1, 640), "f4")) == 2).all()
    print(writer.returncode, module(np.ones((1, 640), "f4")).max())
"""
    assert python(program, tmp_path) == ["0 2.0"] * 5


def test_contents_that_cannot_be_kept_are_an_error(libraries, tmp_path):
    shutil.copytree(libraries / f"{LARGE}/2", tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "a.npy", np.ones(1 << 19, "f4"))
    program = """
import resource
module, model, array = pl.load_module("whole.so"), pl.compile("model.onnx"), pl.load("a.npy")
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))  # The copies fail.
for name in ("whole.so", "model.onnx", "a.npy"):
    os.truncate(name, 0)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
for use in (lambda: module(np.ones((1, 640), "f4")), lambda: model.export("new.so"), lambda: pl.eval(array)):
    try:
        use()
    except pl.Error as error:
        print("the file changed" in str(error))
"""
    assert python(program, tmp_path) == ["True"] * 3
    assert not (tmp_path / "new.so").exists()


def test_many_files_leave_descriptors_to_the_program(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(270_000, "f4"))
    program = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
arrays = [pl.load("a.npy") for _ in range(50)]
open("a.npy", "w").close()
print({np.asarray(each).min().item() for each in arrays})
"""
    assert python(program, tmp_path) == ["{1.0}"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a file that is another user's")
def test_files_of_another_user(libraries, tmp_path):
    def without_leases():
        drop_from_bounding_set, lease_any_file = 24, 28
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, lease_any_file, 0, 0, 0) == 0

    shutil.copytree(libraries / f"{LARGE}/2", tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "a.npy", np.full(1 << 19, 2, "f4"))
    save_model(tmp_path / "e.onnx", 2, LARGE, save_as_external_data=True, location="e.data")
    for path in tmp_path.iterdir():
        os.chown(path, 12345, 12345)
    program = """
module, model, array = pl.load_module("whole.so"), pl.compile("model.onnx"), pl.load("a.npy")
external = pl.compile("e.onnx")
print("/whole.so" in open("/proc/self/maps").read())
for name in ("whole.so", "model.onnx", "a.npy"):
    os.truncate(name, 0)
before = os.stat("e.data")
open("e.data", "wb").write(bytes(before.st_size))
os.utime("e.data", ns=(before.st_atime_ns, before.st_mtime_ns))
model.export("new.so")
x = np.ones((1, 640), "f4")
print(module(x).max(), pl.load_module("new.so")(x).max(), np.asarray(array).min())
try:
    external.export("e.so")
except pl.Error as error:
    print(error)
"""
    assert python(program, tmp_path, preexec_fn=without_leases) == [
        "False",
        "2.0 2.0 2.0",
        "e.data: the file changed after it was opened; open it again",
    ]


def test_a_change_during_a_conversion_without_mapping(planish, tmp_path):
    np.save(tmp_path / "in.npy", np.ones(5 << 20, "f4"))
    os.mkfifo(tmp_path / "out.npy")
    command = [planish.binary, "convert", "in.npy", "out.npy", "--no-mmap"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        with (tmp_path / "out.npy").open("rb") as output:
            output.read(1000)
            np.save(tmp_path / "in.npy", np.zeros(5 << 20, "f4"))
            output.read()
        assert "in.npy: the file changed after it was opened" in process.stderr.read()
    assert process.returncode == 1
