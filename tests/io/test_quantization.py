import json
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

from bench.formats_quality import TYPES, rms_error, samples
from support.tensor_files import assert_same_bits, read_gguf, read_with_planish, write_gguf

Q = gguf.GGMLQuantizationType
BLOCK_TYPES = [kind for kind in Q if gguf.GGML_QUANT_SIZES[kind][0] > 1]
# The package cannot decode these three.
DECODED_BY_HAND = [Q.Q1_0, Q.Q8_1, Q.Q8_K]
# Written by `python -m bench.formats_quality --record` with llama.cpp b9222.
LLAMA_CPP_ERRORS = json.loads((Path(__file__).parent / "llama_cpp_errors.json").read_text())


@pytest.mark.parametrize(
    "kind", [kind for kind in BLOCK_TYPES if kind not in DECODED_BY_HAND], ids=lambda kind: kind.name
)
def test_dequantises_random_blocks_bit_for_bit(planish, tmp_path, kind):
    # Enough to cross a piece's end and to reach every codebook entry.
    blocks = np.random.default_rng(kind.value).integers(0, 256, gguf.quant_shape_to_byte_shape((130, 2304), kind), "u1")
    write_gguf(tmp_path / "in", {"x": (blocks, kind)})
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    got = read_with_planish(planish, "in")["x"]
    # Which of two NaNs an operation passes on is up to the compiler.
    assert_same_bits({"x": np.where(np.isnan(got), np.nan, got)}, {"x": np.where(np.isnan(expected), np.nan, expected)})


@pytest.mark.parametrize("kind", DECODED_BY_HAND, ids=lambda kind: kind.name)
def test_dequantises_the_types_that_the_package_lacks(planish, tmp_path, kind):
    length, size = gguf.GGML_QUANT_SIZES[kind]
    scale = np.float32(0.5) if kind == Q.Q8_K else np.float16(0.5)
    block = np.random.default_rng(0).integers(0, 256, size, "u1")
    block[: scale.itemsize] = np.frombuffer(scale.tobytes(), "u1")
    codes = (
        np.unpackbits(block[2:], bitorder="little") * 2.0 - 1 if kind == Q.Q1_0 else block[4 : 4 + length].view("i1")
    )
    write_gguf(tmp_path / "in", {"x": (block, kind)})
    assert_same_bits(read_with_planish(planish, "in"), {"x": (codes * 0.5).astype("f4")})


def test_reads_the_types_that_the_package_has_no_number_for(planish, tmp_path):
    codes = np.arange(256, dtype="u1")
    block = np.concatenate([np.frombuffer(np.float16(0.5).tobytes(), "u1"), codes[100:116]])
    writer = gguf.GGUFWriter(tmp_path / "in", "llama")
    writer.add_tensor_info("q2_0", (64,), np.dtype("f4"), block.nbytes, 42)
    writer.add_tensor_info("e4m3", (256,), np.dtype("f4"), codes.nbytes, 43)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.write_tensor_data(block)
    writer.write_tensor_data(codes)
    writer.close()
    planish("convert", "in", "out.npz", "--dtype=f32")
    got = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(got["q2_0"], ((block[2:, None] >> np.arange(0, 8, 2) & 3).ravel() - 1) * 0.5)
    np.testing.assert_array_equal(got["e4m3"], codes.view(ml_dtypes.float8_e4m3fn).astype("f4"))


@pytest.mark.parametrize("name", TYPES)
def test_error_is_no_worse_than_llama_cpp(planish, tmp_path, name):
    matrices = samples()
    np.savez(tmp_path / "in.npz", **matrices)
    planish("convert", "in.npz", "out.gguf", "--quantize", name)
    blocks = read_gguf(tmp_path / "out.gguf")
    for sample, values in matrices.items():
        assert rms_error(values, blocks[sample], name) <= LLAMA_CPP_ERRORS[name][sample], sample


@pytest.mark.parametrize("name", [name for name in TYPES if not name.endswith("K")])
def test_no_single_block_is_worse_than_the_reference(planish, tmp_path, name):
    values = np.concatenate(list(samples().values())).reshape(-1, 32)[:-1]
    np.save(tmp_path / "in.npy", values)
    planish("convert", "in.npy", "out.gguf", "--quantize", name)
    ours, theirs = (
        np.square(gguf.dequantize(blocks, Q[name]) - values, dtype="f8").sum(1)
        for blocks in (read_gguf(tmp_path / "out.gguf")["arr_0"], gguf.quantize(values, Q[name]))
    )
    # The quantiser compares its candidates by sums in f32.
    assert np.all(ours <= theirs * (1 + 1e-5))


@pytest.mark.parametrize("name", TYPES)
def test_degenerate_rows(planish, tmp_path, name):
    rows = np.zeros((6, 256), "f4")
    rows[1], rows[2], rows[3, 77], rows[4], rows[5] = 3, -3, 5, 1e-42, 1e-20
    np.save(tmp_path / "in.npy", rows)
    planish("convert", "in.npy", "out.gguf", "--quantize", name)
    restored = gguf.dequantize(read_gguf(tmp_path / "out.gguf")["arr_0"], Q[name])
    np.testing.assert_allclose(restored, rows, rtol=2e-3, atol=1e-12)


@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q4_k", "q6_k"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e10, 1e30])
def test_values_that_no_block_can_hold_are_refused(planish, tmp_path, name, value):
    matrix = np.zeros((512, 256), "f4")
    matrix[-1, -1] = value
    np.savez(tmp_path / "in.npz", w=matrix)
    assert "in.npz: tensor 'w': cannot quantise" in planish.error("convert", "in.npz", "out.gguf", "--quantize", name)
    assert not (tmp_path / "out.gguf").exists()


def test_only_matrices_with_whole_blocks_are_quantised(planish, tmp_path):
    tensors = {
        "matrix": np.ones((9, 64), "f2"),
        "norm": np.ones(64, "f4"),
        "odd": np.ones((2, 33), "f2"),
        "ids": np.ones((2, 32), "i4"),
    }
    write_gguf(tmp_path / "in", tensors, lambda writer: writer.add_file_type(1))
    assert "not a multiple of 32 long: odd" in planish("convert", "in", "out.gguf", "--quantize", "q8_0").stderr
    report = planish.json("inspect", "out.gguf")
    assert [tensor["dtype"] for tensor in report["tensors"]] == ["q8_0", "f32", "f16", "i32"]
    assert (report["file_type"], report["metadata"]["general.file_type"]) == ("q8_0", gguf.LlamaFileType.MOSTLY_Q8_0)
