"""What an engine does in a turn of the language race, and what it reports."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bench.abi import Array

Tokens = NDArray[np.int64]
PHASES = ("prefill", "decode")
# Tokens are drawn from below this number, so that the smallest model has them all.
LEAST_VOCABULARY = 1024
WARM_UP_TOKENS = 16


@dataclass(frozen=True)
class Work:
    """Reading `prompt` tokens into an empty cache, then making `new` ones. Only `phases` need be timed."""

    prompt: int
    new: int
    phases: tuple[str, ...] = PHASES


# The short turn by which every setting is first judged.
HEAT = Work(prompt=64, new=8)


@dataclass(frozen=True)
class Turn:
    rates: dict[str, float]  # Tokens a second, by phase.
    logits: Array | None = None  # Of the prompt's last token, if the engine read the prompt and shows them.
    greedy: list[int] = field(default_factory=list)  # The reply of an engine that shows no logits.


class Runner(Protocol):
    def take_turn(self, work: Work) -> Turn: ...


class PeerError(Exception):
    """An engine cannot load or run a file."""


def seeded_tokens(count: int) -> Tokens:
    """A shorter list is the start of a longer one. None is a control token."""
    return np.random.default_rng(1).integers(300, LEAST_VOCABULARY, count)
