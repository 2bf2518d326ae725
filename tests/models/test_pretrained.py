"""Trained models against ONNX Runtime, each from one library at three sizes."""

import re

import numpy as np
import onnx
import pytest

import planish as package
from bench.pretrained import MODELS
from support.nets import Net, assert_close, run_onnxruntime

pytestmark = pytest.mark.models

TOLERANCE = 3e-4


def exported(planish, path):
    planish("compile", path, "-o", "model.so")
    library = package.load_module(planish.folder / "model.so")
    (planish.folder / "model.so").unlink()  # pytest keeps the folder, and the libraries add up to gigabytes.
    return library


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if not model.amplifiers])
def test_whole_outputs_match(planish, name):
    model = MODELS[name]
    library = exported(planish, model.path())
    for size in model.sizes:
        feeds = model.feeds(*size)
        assert_close(library.run(feeds), run_onnxruntime(model.path(), feeds), TOLERANCE)


@pytest.mark.parametrize("name", MODELS)
def test_verify_blames_no_layer(planish, name):
    model = MODELS[name]
    np.savez(planish.folder / "inputs.npz", **model.feeds(*model.sizes[-1 if "whisper_encoder" not in name else 0]))
    tolerance = "inf" if model.amplifiers else TOLERANCE
    report = planish.json("verify", model.path(), "--inputs=inputs.npz", f"--tolerance={tolerance}")
    assert any(layer["share_of_bound"] > 0 for layer in report["layers"])


def cut_at(model, pattern):
    """Makes the results of the matching nodes outputs. Returns their names."""
    nodes = [node for node in model.graph.node if re.search(pattern, f"{node.op_type} {node.name}")]
    names = [name for node in nodes for name in node.output]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in names)
    return names


def feed_back(model, values):
    """What read these values now reads inputs in their place."""
    for node in model.graph.node:
        node.input[:] = [f"{name}.given" if name in values else name for name in node.input]
    for name, value in values.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype)
        shapes = zip(*(each.shape for each in value), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else f"size{sizes}" for sizes in shapes]
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"{name}.given", element, shape))


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.amplifiers])
def test_each_piece_between_amplifiers_matches(planish, name):
    """Every node is checked, but no rounding error is carried through a step that would blow it up."""
    model, path = MODELS[name], planish.folder / "cut.onnx"
    pieces = onnx.load(model.path())
    cuts = cut_at(pieces, model.amplifiers)
    all_feeds = [model.feeds(*size) for size in model.sizes]
    all_expected = [run_onnxruntime(pieces.SerializeToString(), feeds) for feeds in all_feeds]
    feed_back(pieces, {cut: [expected[cut] for expected in all_expected] for cut in cuts})
    onnx.save(pieces, path)
    library = exported(planish, path)
    path.unlink()
    for feeds, expected in zip(all_feeds, all_expected, strict=True):
        actual = library.run(feeds | {f"{cut}.given": expected[cut] for cut in cuts})
        for cut in cuts:
            if expected[cut].dtype == np.uint8:
                # A number on the border between two codes may fall to either.
                differences = np.abs(actual.pop(cut).astype(int) - expected.pop(cut))
                assert differences.max() <= 1
                assert np.count_nonzero(differences) <= 1 + differences.size // 1000
        assert_close(actual, expected, TOLERANCE)


def unit_rows(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_quantised_embeddings_point_the_same_way(planish):
    model = MODELS["minilm_quantized"]
    library = exported(planish, model.path())
    for size in model.sizes:
        feeds = model.feeds(*size)
        (actual,), (expected,) = library.run(feeds).values(), run_onnxruntime(model.path(), feeds).values()
        assert (unit_rows(actual) * unit_rows(expected)).sum(-1).mean() > 0.99


def test_kokoro_has_the_same_length_and_a_like_spectrogram(planish):
    def spectrogram(waveform):
        return np.log(1e-3 + np.abs(np.fft.rfft(waveform.reshape(-1, 600) * np.hanning(600)))).ravel()

    model = MODELS["kokoro"]
    library = exported(planish, model.path())
    for size in model.sizes:
        feeds = model.feeds(*size)
        (actual,), (expected,) = library.run(feeds).values(), run_onnxruntime(model.path(), feeds).values()
        assert actual.shape == expected.shape
        assert np.corrcoef(spectrogram(actual), spectrogram(expected))[0, 1] > 0.85


def test_a_model_over_two_gigabytes(planish):
    net = Net(n=2)
    x = y = net.input("n", 4096)
    expected = net.feeds[x]
    with (planish.folder / "weights").open("wb") as weights:
        for layer in range(34):
            matrix = net.rng.standard_normal((4096, 4096), np.float32) / np.float32(64)
            tensor = net.graph.initializer.add(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": weights.tell(), "length": matrix.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.write(matrix.data)
            y, expected = net.op("MatMul", y, tensor.name), expected @ matrix
        assert weights.tell() > 2**31
    library = exported(planish, net.save(planish.folder / "model.onnx", y))
    (planish.folder / "weights").unlink()
    assert_close(library.run(net.feeds), {y: expected}, TOLERANCE)
