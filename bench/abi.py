"""As much of include/planish/abi.h as running a model takes, through ctypes."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Feeds = dict[str, NDArray[Any]]

ABI_VERSION = 1
CPU = 1
PAGES, SLOTS = 0, 1
WINDOW_POOL = 4
CHECKPOINTS = 8  # As `planish generate` keeps.
PAGE_POSITIONS = 64
LIBC = ctypes.CDLL(None)
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


class Device(ctypes.Structure):
    _fields_ = (("type", c_int32), ("id", c_int32))


class DType(ctypes.Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", POINTER(ctypes.c_float)),
        ("device", Device),
        ("ndim", c_int32),
        ("dtype", DType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class SessionOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int32), ("flags", c_uint32), ("device", Device), ("stream", c_void_p))


class TensorInfo(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("name", c_char_p))


class EntryInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("num_inputs", c_int64),
        ("inputs", POINTER(POINTER(TensorInfo))),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("num_inputs", c_int64),
        ("inputs", c_void_p),
        ("num_outputs", c_int64),
        ("outputs", c_void_p),
        ("cpu_features", c_char_p),
        ("num_steps", c_int64),
        ("description", c_char_p),
        ("attachment", c_void_p),
        ("attachment_size", c_size_t),
        ("num_entries", c_int64),
        ("entries", POINTER(POINTER(EntryInfo))),
    )


class Api(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("version", c_uint32),
        ("info", POINTER(ModelInfo)),
        ("last_error", CFUNCTYPE(c_char_p)),
        ("model_create", CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))),
        ("model_destroy", CFUNCTYPE(None, c_void_p)),
        ("session_create", CFUNCTYPE(c_int, c_void_p, POINTER(SessionOptions), POINTER(c_void_p))),
        ("session_destroy", CFUNCTYPE(None, c_void_p)),
        ("find_input", CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_int64))),
        ("find_output", c_void_p),
        ("set_input", CFUNCTYPE(c_int, c_void_p, c_int64, POINTER(Tensor))),
        ("run", CFUNCTYPE(c_int, c_void_p)),
        ("get_output", CFUNCTYPE(c_int, c_void_p, c_int64, POINTER(Tensor))),
        ("run_profiled", c_void_p),
        ("cancel", c_void_p),
        ("truncate_state", CFUNCTYPE(c_int, c_void_p, c_int64)),
        ("arena_size", c_void_p),
        ("set_arena", c_void_p),
        ("plan_output", c_void_p),
        ("set_output", c_void_p),
        ("find_entry", CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_int64))),
        ("select_entry", CFUNCTYPE(c_int, c_void_p, c_int64)),
        ("state_length", c_void_p),
        ("pool_size", c_void_p),
        ("pool_reserve", CFUNCTYPE(c_int, c_void_p, c_int64, c_int64)),
        ("pool_copy", CFUNCTYPE(c_int, c_void_p, c_int64, c_int64, c_int64)),
        ("pool_clear", c_void_p),
        ("read_state", c_void_p),
        ("write_state", c_void_p),
        ("checkpoint_state", CFUNCTYPE(c_int, c_void_p, c_int64, c_int32)),
        ("find_prefix", CFUNCTYPE(c_int, c_void_p, c_int64, POINTER(c_int64))),
    )


class Model:
    """The library NAME.so and its model, which last until `close`."""

    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        entry = self._library[f"{library.stem}_api"]
        entry.restype = POINTER(Api)
        self.api = entry().contents
        if self.api.version != ABI_VERSION:
            raise RuntimeError(f"{library} has ABI version {self.api.version}, not {ABI_VERSION}")
        self.handle = c_void_p()
        self.check(self.api.model_create(None, byref(self.handle)))

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.api.last_error().decode())

    def close(self) -> None:
        self.api.model_destroy(self.handle)
        LIBC.dlclose(c_void_p(self._library._handle))


class Session:
    """A session of a model, or of a library's own, which lasts until `close`."""

    def __init__(self, source: Path | Model, threads: int, flags: int = 0) -> None:
        model = source if isinstance(source, Model) else Model(source)
        self._api, self._model, self._check = model.api, model.handle, model.check
        self._inputs: Feeds = {}
        self._input_names: list[str] = []  # Of the selected entry. `find_input` knows only the first entry's.
        self._session = c_void_p()
        options = SessionOptions(size=ctypes.sizeof(SessionOptions), threads=threads, flags=flags)
        self._check(self._api.session_create(self._model, byref(options), byref(self._session)))

    def set_input(self, name: str, array: NDArray[Any]) -> None:
        self._inputs[name] = np.ascontiguousarray(array)  # The session reads this memory at every run.
        tensor = Tensor(
            data=self._inputs[name].ctypes.data_as(POINTER(ctypes.c_float)),
            device=Device(CPU, 0),
            ndim=array.ndim,
            dtype=DType(TYPE_CODES[array.dtype.kind], 8 * array.itemsize, 1),
            shape=(c_int64 * array.ndim)(*array.shape),
        )
        index = c_int64()
        if self._input_names:
            index.value = self._input_names.index(name)
        else:
            self._check(self._api.find_input(self._model, name.encode(), byref(index)))
        self._check(self._api.set_input(self._session, index, byref(tensor)))

    def run(self) -> Array:
        """The first output, valid until the next run."""
        output = Tensor()
        self._check(self._api.run(self._session))
        self._check(self._api.get_output(self._session, 0, byref(output)))
        return np.ctypeslib.as_array(output.data, output.shape[: output.ndim])

    def compute(self) -> None:
        """Runs the model, and leaves the outputs where they are."""
        self._check(self._api.run(self._session))

    def output(self, index: int) -> NDArray[Any]:
        """A copy of an output of the last run, of any type that NumPy has."""
        tensor = Tensor()
        self._check(self._api.get_output(self._session, index, byref(tensor)))
        kind = next(kind for kind, code in TYPE_CODES.items() if code == tensor.dtype.code)
        array = np.empty(tensor.shape[: tensor.ndim], f"{kind}{tensor.dtype.bits // 8}")
        ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
        return array

    def truncate_state(self, length: int) -> None:
        self._check(self._api.truncate_state(self._session, length))

    def checkpoint_state(self) -> None:
        self._check(self._api.checkpoint_state(self._session, CHECKPOINTS, 0))

    def find_prefix(self, length: int) -> int:
        kept = c_int64()
        self._check(self._api.find_prefix(self._session, length, byref(kept)))
        return kept.value

    def select_entry(self, name: str) -> None:
        index = c_int64()
        self._check(self._api.find_entry(self._model, name.encode(), byref(index)))
        self._check(self._api.select_entry(self._session, index))
        entry = self._api.info.contents.entries[index.value].contents
        self._input_names = [entry.inputs[i].contents.name.decode() for i in range(entry.num_inputs)]

    def reserve_pages(self, count: int) -> None:
        self._check(self._api.pool_reserve(self._session, PAGES, count))

    def reserve_slots(self, count: int) -> None:
        self._check(self._api.pool_reserve(self._session, SLOTS, count))

    def copy_page(self, to: int, source: int) -> None:
        self._check(self._api.pool_copy(self._session, PAGES, to, source))

    def close(self) -> None:
        self._api.session_destroy(self._session)
