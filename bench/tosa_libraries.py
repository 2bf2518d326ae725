"""Our TOSA library and Arm's, through their common C interface."""

import ctypes
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
OURS = ROOT / "build/lib/libplanish_tosa.so"
THEIR_PYTHON = ROOT / ".venv/tosa/bin/python"

BITS = {"BOOL": 8, "INT4": 4, "INT8": 8, "INT16": 16, "INT32": 32, "INT48": 48, "SHAPE": 32}
BITS |= {"FP32": 32, "FP16": 16, "BF16": 16, "FP8E4M3": 8, "FP8E5M2": 8}


def theirs(job: str) -> Path:
    """`job` is generate or verify."""
    found = list(THEIR_PYTHON.parents[1].glob(f"lib/*/site-packages/tosa_tools/*/libtosa_reference_{job}_lib.so"))
    if not found:
        raise FileNotFoundError("tosa-tools is not installed: run make python-tosa")
    return found[0]


def generate_into(library: Path, config: Any, name: str, buffer: NDArray[np.uint8]) -> bool:
    function = ctypes.CDLL(str(library)).tgd_generate_data
    function.restype = ctypes.c_bool
    text = config if isinstance(config, bytes) else json.dumps(config).encode()
    return bool(function(text, name.encode(), ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(buffer.size)))


def buffer_for(entry: dict[str, Any]) -> NDArray[np.uint8]:
    return np.full(-(-math.prod(entry["shape"]) * BITS[entry["data_type"]] // 8), 0xAA, np.uint8)


def config_of(entry: dict[str, Any]) -> dict[str, Any]:
    """Its one tensor is called x."""
    return {"version": "0.1", "tensors": {"x": {"input_type": "VARIABLE", "op": "ADD", "input_pos": 0} | entry}}
