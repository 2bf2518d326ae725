"""Compiled models on a Ray cluster. It needs the extra `planish[ray]`."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import ray
import ray.data
from numpy.typing import NDArray

import planish

__all__ = ["Predictor", "for_worker", "map_batches"]


def for_worker(model: "planish.Module | ray.ObjectRef[planish.Module]") -> planish.Module:
    """The model with a thread for each whole CPU that Ray gave this task or actor, and at least one.

    Ray only keeps count of CPUs, so every worker would otherwise start a thread for each of the node's.
    """
    module = ray.get(model) if isinstance(model, ray.ObjectRef) else model
    if not isinstance(module, planish.Module):
        raise TypeError(f"the model is a {type(module).__name__}; expected what planish.compile or load_module returns")
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return module
    share = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
    return module.with_threads(max(math.floor(share), 1))


class Predictor:
    """A callable class for `Dataset.map_batches`. The first axis of each input and output counts the rows.

    `columns` gives an input's column, where that has another name. Outputs become columns, after those in `keep`.
    """

    def __init__(
        self,
        model: "planish.Module | ray.ObjectRef[planish.Module]",
        columns: Mapping[str, str] | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        self.model = for_worker(model)
        self._columns = _columns_of(self.model, columns or {})
        self._keep = _kept_columns(self.model, keep)
        self._rows_per_run = _fixed_rows(self.model)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        kept = {name: _column(batch, name) for name in self._keep}
        inputs = [_as_input(_column(batch, self._columns[info.name]), info) for info in self.model.inputs]
        rows = len(inputs[0])
        step = self._rows_per_run or max(rows, 1)
        pieces = [
            self._run([array[start : start + step] for array in inputs]) for start in range(0, max(rows, 1), step)
        ]
        if len(pieces) == 1:
            return kept | pieces[0]
        return kept | {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _run(self, inputs: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        rows = len(inputs[0])
        size = self._rows_per_run or rows
        if rows < size:
            # Real rows are sure to be valid input, and zeros are not.
            inputs = [np.resize(array, (size, *array.shape[1:])) for array in inputs]
        outputs = self.model.run({info.name: array for info, array in zip(self.model.inputs, inputs, strict=True)})
        for name, output in outputs.items():
            if output.shape[:1] != (size,):
                raise planish.Error(f"output '{name}' has the shape {output.shape}, and a column needs {size} rows")
        return {name: output[:rows] for name, output in outputs.items()}


def map_batches(
    dataset: ray.data.Dataset,
    model: planish.Module | str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    **options: Any,
) -> ray.data.Dataset:
    """Runs a `Predictor` over the dataset. The options are those of `Dataset.map_batches`, such as `num_cpus`.

    A model that is not compiled yet is compiled here, once. Each node then fetches it from Ray's object store.
    """
    module = model if isinstance(model, planish.Module) else planish.compile(model)
    # Mistakes show here, rather than in every worker.
    _fixed_rows(module)
    arguments = ray.put(module), _columns_of(module, columns or {}), _kept_columns(module, keep)
    return dataset.map_batches(Predictor, fn_constructor_args=arguments, **({"num_cpus": 1} | options))


def _columns_of(model: planish.Module, chosen: Mapping[str, str]) -> dict[str, str]:
    names = [info.name for info in model.inputs]
    if unknown := [name for name in chosen if name not in names]:
        raise planish.Error(f"`columns` names the input '{unknown[0]}', but the model's inputs are {names}")
    return {name: chosen.get(name, name) for name in names}


def _kept_columns(model: planish.Module, keep: Sequence[str]) -> list[str]:
    names = [keep] if isinstance(keep, str) else list(keep)
    if taken := [info.name for info in model.outputs if info.name in names]:
        raise planish.Error(f"the column '{taken[0]}' cannot be kept, since an output has its name; rename it first")
    return names


def _fixed_rows(model: planish.Module) -> int | None:
    """How many rows the model must be given at a time, unless that is free."""
    sizes = {info.shape[0] if info.shape else None for info in model.inputs}
    fixed = {size for size in sizes if isinstance(size, int)}
    if not sizes or None in sizes or len(fixed) > 1:
        raise planish.Error(f"the model takes {model.inputs}, and a predictor needs inputs with the same first axis")
    return fixed.pop() if fixed else None


def _column(batch: Mapping[str, Any], name: str) -> NDArray[Any]:
    if name not in batch:
        raise planish.Error(f"there is no column '{name}'; the batch has {list(batch)}. `columns` maps inputs to them")
    return np.asarray(batch[name])


def _as_input(column: NDArray[Any], info: planish.TensorInfo) -> NDArray[Any]:
    """Tables widen numbers, and hold lists as objects, so the type is converted unless that changes what is meant."""
    if column.dtype == object:
        if len(shapes := {np.shape(row) for row in column}) > 1:
            raise planish.Error(f"the rows for input '{info.name}' have the shapes {sorted(shapes)}; pad them to one")
        column = np.array(column.tolist())
    dtype = cast("np.dtype[Any]", info.dtype.__numpy_dtype__)
    if column.dtype == dtype:
        return column
    if column.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            converted = column.astype(dtype)
        if dtype.kind not in "biu" or np.array_equal(converted, column):
            return converted
    raise planish.Error(f"input '{info.name}' is {dtype}, which cannot hold the values of its column of {column.dtype}")
