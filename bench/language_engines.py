"""Planish and llama.cpp behind one interface, each through its C interface."""

import ctypes
import os
import time
from pathlib import Path
from typing import Protocol

import numpy as np

from bench.abi import WINDOW_POOL, Api, Array, Model, Session
from bench.language_models import model_facts, quiet_llama_cpp
from bench.language_turns import WARM_UP_TOKENS, Tokens, Turn, Work, seeded_tokens

# `planish generate` reads a prompt in runs of this length, with a checkpoint after each.
TOKENS_AT_ONCE = 256


class Engine(Protocol):
    def feed(self, tokens: Tokens, first: int) -> Array:
        """Keeps `first` positions of the cache, adds `tokens`, and gives the last one's logits."""

    def read(self, prompt: Tokens) -> Array:
        """Starts the cache with `prompt`, and gives its last token's logits."""


class Planish:
    def __init__(self, library: Path, threads: int) -> None:
        self._model = Model(library)
        # The regression benchmark also runs the libraries of earlier releases.
        self._has_checkpoints = self._model.api.size > Api.checkpoint_state.offset
        self._session = Session(self._model, threads, WINDOW_POOL if self._has_checkpoints else 0)

    def feed(self, tokens: Tokens, first: int) -> Array:
        self._session.truncate_state(first)
        self._session.set_input("tokens", tokens)
        self._session.set_input("logits_at", np.array([len(tokens) - 1]))
        return self._session.run().reshape(-1)

    def read(self, prompt: Tokens) -> Array:
        for first in range(0, len(prompt), TOKENS_AT_ONCE):
            logits = self.feed(prompt[first : first + TOKENS_AT_ONCE], first)
            if self._has_checkpoints:
                self._session.checkpoint_state()
        return logits

    def close(self) -> None:
        self._session.close()
        self._model.close()


class LlamaCpp:
    def __init__(self, file: Path, threads: int, length: int, flash_attention: bool, repack: bool = True) -> None:
        llama = self._llama = quiet_llama_cpp()
        model_options = llama.llama_model_default_params()
        model_options.use_extra_bufts = repack
        self.model = llama.llama_model_load_from_file(os.fsencode(file), model_options)
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {file}")
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = length, threads, threads
        options.n_batch = max(options.n_batch, length)  # It cuts a batch into runs of its own length.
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

    def read(self, prompt: Tokens) -> Array:
        return self.feed(prompt, 0)


class TimedEngine:
    """Times an engine's turns. A turn that only decodes reuses an earlier one's prompt, unless state is recurrent."""

    def __init__(self, engine: Engine, is_recurrent: bool) -> None:
        self._engine, self._is_recurrent = engine, is_recurrent
        self._held = 0  # The length of the prompt in the cache.
        self.take_turn(Work(WARM_UP_TOKENS, 2))

    def take_turn(self, work: Work) -> Turn:
        tokens = seeded_tokens(work.prompt + work.new)
        rates, logits = {}, None
        if "prefill" in work.phases or self._held != work.prompt or self._is_recurrent:
            began = time.perf_counter()
            logits = self._engine.read(tokens[: work.prompt]).copy()
            rates["prefill"] = work.prompt / (time.perf_counter() - began)
            self._held = work.prompt
        if "decode" in work.phases:
            began = time.perf_counter()
            for position in range(work.prompt, len(tokens)):
                self._engine.feed(tokens[position : position + 1], position)
            rates["decode"] = work.new / (time.perf_counter() - began)
        return Turn(rates, logits)


def planish_runner(file: Path, library: Path, threads: int) -> TimedEngine:
    return TimedEngine(Planish(library, threads), model_facts(file).is_recurrent)


def llama_cpp_runner(file: Path, threads: int, length: int, flash_attention: bool, repack: bool) -> TimedEngine:
    return TimedEngine(LlamaCpp(file, threads, length, flash_attention, repack), model_facts(file).is_recurrent)
