"""Planish and llama.cpp behind one interface, each through its C interface."""

import ctypes
import os
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bench.abi import Array, Session
from bench.language_models import quiet_llama_cpp

Tokens = NDArray[np.int64]
TOKENS_AT_ONCE = 256


class Engine(Protocol):
    def feed(self, tokens: Tokens, first: int) -> Array:
        """Keeps `first` positions of the cache, adds `tokens`, and gives the last one's logits."""

    def fill(self, tokens: Tokens) -> None:
        """Starts the cache with as many positions."""


class Planish:
    def __init__(self, library: Path, threads: int) -> None:
        self._session = Session(library, threads)

    def feed(self, tokens: Tokens, first: int) -> Array:
        self._session.truncate_state(first)
        self._session.set_input("tokens", tokens)
        self._session.set_input("logits_at", np.array([len(tokens) - 1]))
        return self._session.run().reshape(-1)

    def fill(self, tokens: Tokens) -> None:
        for first in range(0, len(tokens), TOKENS_AT_ONCE):
            self.feed(tokens[first : first + TOKENS_AT_ONCE], first)


class LlamaCpp:
    def __init__(self, file: Path, threads: int, length: int, flash_attention: bool, saved: Path | None = None) -> None:
        """Filling takes minutes, so with `saved` it is done once for all files of one shape."""
        llama = self._llama = quiet_llama_cpp()
        self._saved = saved
        self.model = llama.llama_model_load_from_file(os.fsencode(file), llama.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {file}")
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = length, threads, threads
        options.flash_attn_type = int(flash_attention)
        self._context = llama.llama_init_from_model(self.model, options)
        self._vocabulary_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))

    def feed(self, tokens: Tokens, first: int) -> Array:
        llama = self._llama
        llama.llama_memory_seq_rm(llama.llama_get_memory(self._context), 0, first, -1)
        ids = tokens.astype(np.int32)
        batch = llama.llama_batch_get_one(ids.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)), len(ids))
        if llama.llama_decode(self._context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(self._context, -1), (self._vocabulary_size,))

    def all_logits(self, tokens: Tokens) -> Array:
        """A row for each of `tokens`, from an empty cache."""
        llama = self._llama
        llama.llama_memory_clear(llama.llama_get_memory(self._context), True)
        batch = llama.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = token, i, 1, 0, 1
        status = llama.llama_decode(self._context, batch)
        llama.llama_batch_free(batch)
        if status != 0:
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), (len(tokens), self._vocabulary_size))

    def fill(self, tokens: Tokens) -> None:
        llama = self._llama
        if self._saved and self._saved.exists():
            state = (ctypes.c_uint8 * self._saved.stat().st_size).from_buffer_copy(self._saved.read_bytes())
            if llama.llama_state_seq_set_data(self._context, state, len(state), 0) == 0:
                raise RuntimeError(f"llama.cpp cannot load its state from {self._saved}")
            return
        for first in range(0, len(tokens), TOKENS_AT_ONCE):
            self.feed(tokens[first : first + TOKENS_AT_ONCE], first)
        if self._saved:
            state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self._context, 0))()
            llama.llama_state_seq_get_data(self._context, state, len(state), 0)
            self._saved.write_bytes(bytes(state))
