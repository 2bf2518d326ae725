"""Operands and counts for the tests of planish.fast and of quantised arrays."""

import os
from pathlib import Path

import ml_dtypes
import mlx.core as mx
import numpy as np

import planish as pl
from support.arrays import lazy

LAYOUTS = ["dense", "transposed", "strided", "broadcast"]


def laid_out(values, layout):
    """Gives NumPy's values and a lazy array of them that is a view of another. "broadcast" repeats the first row."""
    if layout == "transposed":
        return values, lazy(values.T.copy()).T
    if layout == "strided" and values.ndim > 0:
        return values, lazy(np.repeat(values, 2, -1))[..., ::2]
    if layout == "broadcast" and values.ndim > 0:
        return np.broadcast_to(values[:1], values.shape), pl.broadcast_to(lazy(values[:1]), values.shape)
    return values, lazy(values)


def to_mlx(values):
    if values.dtype.name == "bfloat16":
        return mx.array(values.astype(np.float32)).astype(mx.bfloat16)
    return mx.array(values, getattr(mx, values.dtype.name.replace("bool", "bool_")))


def from_mlx(x):
    return np.array(x.astype(mx.float32)).astype(ml_dtypes.bfloat16) if x.dtype == mx.bfloat16 else np.array(x)


def compiled_kernels():
    return set(Path(os.environ["PLANISH_CACHE_DIR"]).rglob("*.planish"))
