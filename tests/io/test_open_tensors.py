"""open_tensors against the libraries that write each format, and from C."""

import io
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import planish
from support import ggml_files as ggml
from support.c_programs import build
from support.tensor_files import NUMPY_TYPES, assert_same_bits, random_tensors, write_gguf

ROOT = Path(__file__).resolve().parents[2]
MODES = {
    "mapped": {},
    "read": {"mmap": False},
    "preloaded": {"preload": True},
    "copied": {"mmap": False, "preload": True},
}


def values_of(file):
    return {name: np.asarray(array) for name, array in dict(file).items()}


def save_onnx(tensors, path):
    initialisers = [onnx.numpy_helper.from_array(array, name) for name, array in tensors.items()]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], initialisers), ir_version=9), path)


# The container, its version, the types to try, and a writer that is not ours.
WRITERS = [
    ("npz", None, NUMPY_TYPES[:-1], lambda tensors, path: np.savez(path, **tensors)),
    ("npz", None, ["f4", "i2"], lambda tensors, path: np.savez_compressed(path, **tensors)),
    ("safetensors", None, NUMPY_TYPES[:-2], save_file),
    ("onnx", 9, ["f4", "i8", "u1"], save_onnx),
    ("gguf", 3, [], lambda tensors, path: write_gguf(path, tensors)),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("container", "version", "dtypes", "write"), WRITERS, ids=[row[0] for row in WRITERS])
def test_values_are_the_writers(tmp_path, container, version, dtypes, write, mode):
    # Only a file of over 1 MiB is mapped, or left unread.
    tensors = random_tensors(0, dtypes) | {"large": np.arange(300_000, dtype="f4").reshape(3, -1)}
    write(tensors, tmp_path / "in.npz")
    file = planish.open_tensors(tmp_path / "in.npz", **MODES[mode])
    assert (file.container, file.version, file.file_type) == (container, version, "f32")
    assert {name: (each.shape, each.nbytes) for name, each in file.tensors.items()} == {
        name: (array.shape, array.nbytes) for name, array in tensors.items()
    }
    assert_same_bits(values_of(file), tensors)
    if container != "npz":  # An archive's members are checked as they are read, so preloading copies them.
        assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == ("mmap" not in MODES[mode])


def test_bytes_and_open_files_and_closing():
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.array([1 + 2j]), version=(2, 0))
    for source in (stream.getvalue(), io.BytesIO(stream.getvalue())):
        with planish.open_tensors(source) as file:
            assert (file.version, file.architecture, file.hyperparameters, file.vocabulary) == (2, None, {}, [])
            assert (len(file), list(file), "arr_0" in file, "other" in file) == (1, ["arr_0"], True, False)
            assert (file.tensors["arr_0"].type, file.tensors["arr_0"].dtype) == ("complex128", planish.complex64)
            values, stored = file["arr_0"], file.get("arr_0", dequantize=False)
        assert np.asarray(values).tolist() == [1 + 2j]
        assert np.asarray(stored).view("c16").tolist() == [1 + 2j]
        with pytest.raises(planish.Error, match="closed"):
            file.get("arr_0")


def test_a_gguf_header_and_its_blocks_are_as_the_gguf_package_reads_them(tmp_path):
    def describe(writer):
        writer.add_block_count(3)
        writer.add_layer_norm_eps(1e-5)
        writer.add_parallel_residual(True)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
        writer.add_token_list(["a", "▁größe"])
        writer.add_token_scores([0.5, -1.25])
        writer.add_uint64("large", 2**64 - 1)
        writer.add_int8("negative", -3)

    kinds = [gguf.GGMLQuantizationType[name] for name in ("Q4_0", "Q5_1", "Q8_0")]
    matrix = np.random.default_rng(0).normal(size=(2, 3, 64)).astype("f4")
    write_gguf(tmp_path / "in", {kind.name: (gguf.quantize(matrix, kind), kind) for kind in kinds}, describe)
    file, oracle = planish.open_tensors(tmp_path / "in"), gguf.GGUFReader(tmp_path / "in")
    assert file.metadata == {
        key: field.contents() for key, field in oracle.fields.items() if not key.startswith("GGUF")
    }
    assert (file.architecture, file.file_type) == ("test", "q4_k_m")
    epsilon = float(np.float32(1e-5))
    assert file.hyperparameters == {
        "block_count": 3,
        "attention.layer_norm_epsilon": epsilon,
        "use_parallel_residual": True,
    }
    assert file.hyperparameters["use_parallel_residual"] is True
    assert file.vocabulary == [(b"a", 0.5), ("▁größe".encode(), -1.25)]
    for tensor in oracle.tensors:
        assert file.tensors[tensor.name].type == tensor.name.lower()
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(np.asarray(file.get(tensor.name, shape=(2, -1, 64))), expected, strict=True)
        stored = file.get(tensor.name, shape=(2, 3, 64), dequantize=False)
        np.testing.assert_array_equal(np.asarray(stored), np.asarray(tensor.data), strict=True)


def test_nested_metadata_stays_nested(tmp_path):
    write_gguf(tmp_path / "in", {}, lambda writer: writer.add_array("nested", [[1, 2], [3]]))
    assert planish.open_tensors(tmp_path / "in").metadata["nested"] == [[1, 2], [3]]


@pytest.mark.parametrize(("container", "version"), [("ggml", None), ("ggmf-v1", 1), ("ggjt-v3", 3)])
def test_a_legacy_header(container, version):
    file = planish.open_tensors(ggml.small_llama(container=container))
    assert (file.container, file.version, file.architecture, file.file_type) == (container, version, "llama", "f16")
    sizes = {"vocab_size": ggml.V, "embedding_length": ggml.E, "attention.head_count": ggml.HEADS, "block_count": 1}
    assert sizes.items() <= file.hyperparameters.items()
    assert file.vocabulary == [(token, -i if version else None) for i, token in enumerate(ggml.VOCABULARY)]


def test_an_architecture_can_be_named():
    content = ggml.model("ggjt-v3", (ggml.V, ggml.E, 1, ggml.HEADS, 1, 0), {"x": ggml.plain(np.ones(1, "f4"))})
    with pytest.raises(planish.FormatError, match=r"`arch`.*bloom, falcon"):
        planish.open_tensors(content)
    file = planish.open_tensors(content, arch="falcon")
    assert file.hyperparameters["attention.head_count_kv"] == ggml.HEADS
    assert "the last has no tensors" in file.notes[0]


def fields_of(event):
    return event.stage, event.tensor, event.tensors_done, event.tensor_count, event.bytes_done, event.bytes_total


@pytest.mark.parametrize("mmap", [True, False])
def test_events(tmp_path, mmap):
    part, size = 64 << 20, (65 << 20) + 12
    with (tmp_path / "in").open("wb") as sparse:
        header = b'{"a":{"dtype":"F32","shape":[3],"data_offsets":[0,12]},'
        header += b'"b":{"dtype":"U8","shape":[%d],"data_offsets":[12,%d]}}' % (size - 12, size)
        sparse.write(len(header).to_bytes(8, "little") + header)
        sparse.truncate(sparse.tell() + size)
    events = []
    planish.open_tensors(tmp_path / "in", mmap=mmap, progress=events.append)
    assert [fields_of(event) for event in events] == [
        ("header_read", None, 0, 2, 0, size),
        ("memory_reserved", None, 0, 2, 0, size),
        ("tensor_loaded", "a", 1, 2, 12, size),
        ("tensor_part", "b", 1, 2, 12 + part, size),
        ("tensor_loaded", "b", 2, 2, size, size),
        ("done", None, 2, 2, size, size),
    ]
    assert events[0].stage is planish.Progress.Stage.header_read
    assert repr(events[2]) == f"Progress(tensor_loaded 'a': 1 of 2 tensors, 12 of {size} bytes)"


@pytest.mark.parametrize("last", range(1, 6))
@pytest.mark.parametrize("no", [False, np.False_])
def test_a_callback_cancels_at_any_event(last, no):
    events = []
    with pytest.raises(planish.Cancelled):
        planish.open_tensors(
            ggml.small_llama(), progress=lambda event: events.append(event) or len(events) < last or no
        )
    assert len(events) == last


def test_a_callbacks_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        planish.open_tensors(ggml.small_llama(), progress=lambda event: 1 / event.tensors_done)


def test_a_preloaded_copy_needs_its_file_no_more(tmp_path):
    np.save(tmp_path / "in.npy", np.ones(300_000, "f4"))
    copied, unread = (planish.open_tensors(tmp_path / "in.npy", mmap=False, preload=now) for now in (True, False))
    os.truncate(tmp_path / "in.npy", 10)
    assert np.asarray(copied["arr_0"]).sum() == 300_000
    with pytest.raises(planish.FormatError, match="changed") as raised:
        unread.get("arr_0")
    assert (raised.value.cause, raised.value.tensor) == ("cannot_open", "arr_0")


def test_the_example_in_c(tmp_path):
    program = build(ROOT / "examples/load_ggml.c", "planish_tensors", tmp_path)
    linked = subprocess.check_output(["ldd", program], text=True)
    assert "llvm" not in linked.lower()
    assert linked.count("=> " + str(ROOT)) == 1

    record, values = ggml.quantized(np.random.default_rng(0), 2, 2, (ggml.V, ggml.E))
    records = {"tok_embeddings.weight": record, "layers.0.attention.wq.weight": ggml.plain(np.ones((2, ggml.E), "f2"))}
    content = ggml.model("ggjt-v3", (*ggml.LLAMA, 2), records, [b"a", b"b", b"c"])
    (tmp_path / "model.bin").write_bytes(content)
    run = subprocess.run([program, tmp_path / "model.bin", "tok_embeddings.weight"], capture_output=True, check=True)
    lines = run.stdout.decode().splitlines()
    assert {"container: ggjt-v3", "file type: q4_0", "block_count: 1", "last token: 'c', with the score -2"} <= {*lines}
    np.testing.assert_array_equal(np.array(lines[-1].split()[3:], "f4"), values.flat[:4], strict=True)
    total = len(record[2]) + 4 * ggml.E
    frames = run.stderr.decode().split("\r")
    assert frames[-3] == f"[{'#' * (30 * len(record[2]) // total):30}] 1 of 2 tensors"
    assert frames[-1] == f"[{'#' * 30}] 2 of 2 tensors, {total} bytes\n"

    (tmp_path / "model.bin").write_bytes(content[:-1])
    run = subprocess.run([program, tmp_path / "model.bin"], capture_output=True, text=True)
    assert run.returncode == 1
    assert "tensor 'layers.0.attention.wq.weight': truncated" in run.stderr
    assert "cut short" in run.stderr
