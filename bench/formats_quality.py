"""Holds Planish's quantiser against llama.cpp's: python -m bench.formats_quality PATH/libggml-base.so [WEIGHTS]"""

import argparse
import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]

PLANISH = Path(__file__).resolve().parent.parent / "build/bin/planish"
TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


def samples() -> dict[str, Floats]:
    """Seeded matrices: some like weights, and some that are hard in one way each."""
    random = np.random.RandomState(0)  # Unlike Generator, its numbers are the same in every version of NumPy.
    shape = (64, 1024)
    matrices = {
        "normal": random.normal(0, 0.02, shape),
        "uniform": random.uniform(-1, 1, shape),
        "heavy_tails": random.standard_t(3, shape),
        "outliers": random.normal(0, 1, shape) * np.where(random.rand(*shape) < 0.005, 50, 1),
        "positive": random.lognormal(0, 1, shape),
        "off_centre": random.normal(-3, 0.5, shape),
        "sparse": random.normal(0, 1, shape) * (random.rand(*shape) < 0.1),
        "tiny": random.normal(0, 1e-4, shape),
    }
    return {name: matrix.astype(np.float32) for name, matrix in matrices.items()}


def real_weights(path: Path, folder: Path) -> Floats:
    """Up to 64 rows from each matrix in the file whose rows are whole K blocks."""
    subprocess.run(
        [PLANISH, "convert", path, folder / "weights.npz", "--dtype", "f32"], check=True, capture_output=True
    )
    matrices = (tensor for tensor in np.load(folder / "weights.npz").values() if tensor.ndim == 2)
    return np.concatenate([matrix[:64].reshape(-1, 256) for matrix in matrices if matrix.shape[1] % 256 == 0])


def rms_error(values: Floats, blocks: npt.NDArray[np.uint8], type_name: str) -> float:
    restored = gguf.dequantize(blocks, gguf.GGMLQuantizationType[type_name])
    return float(np.sqrt(np.mean(np.square(restored.reshape(values.shape) - values, dtype=np.float64))))


def quantize_with_ggml(library: ctypes.CDLL, values: Floats, type_name: str) -> npt.NDArray[np.uint8]:
    kind = gguf.GGMLQuantizationType[type_name]
    blocks = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    library.ggml_quantize_chunk.argtypes = [
        ctypes.c_int,
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_int64] * 3,
        ctypes.c_void_p,
    ]
    library.ggml_quantize_chunk(kind.value, values.ctypes.data, blocks.ctypes.data, 0, *values.shape, None)
    return blocks


def ggml_errors(library: ctypes.CDLL, matrices: dict[str, Floats], type_name: str) -> dict[str, float]:
    return {
        name: rms_error(values, quantize_with_ggml(library, values, type_name), type_name)
        for name, values in matrices.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", help="llama.cpp's libggml-base.so")
    parser.add_argument("weights", nargs="?", type=Path, help="a model to take real matrices from")
    parser.add_argument("--record", action="store_true", help="only print llama.cpp's errors, as the tests keep them")
    arguments = parser.parse_args()
    library = ctypes.CDLL(arguments.ggml)
    if arguments.record:
        print(json.dumps({type_name: ggml_errors(library, samples(), type_name) for type_name in TYPES}, indent=1))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        matrices = samples() | ({"weights": real_weights(arguments.weights, folder)} if arguments.weights else {})
        np.savez(folder / "in.npz", allow_pickle=False, **matrices)
        print("Planish's RMS error over llama.cpp's; lower is better.\n")
        print("type ", *(f"{name:>11}" for name in matrices))
        for type_name in TYPES:
            subprocess.run(
                [PLANISH, "convert", folder / "in.npz", folder / "out.gguf", "--quantize", type_name], check=True
            )
            ours = {tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "out.gguf").tensors}
            theirs = ggml_errors(library, matrices, type_name)
            ratios = (rms_error(values, ours[name], type_name) / theirs[name] for name, values in matrices.items())
            print(f"{type_name:5}", *(f"{ratio:11.3f}" for ratio in ratios))


if __name__ == "__main__":
    main()
