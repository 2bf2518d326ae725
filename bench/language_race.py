"""The races of one GGUF file: a heat of all peer settings, then alternating rounds of Planish and the fastest."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from bench.abi import Array
from bench.language_ceilings import Ceiling, measure_ceilings
from bench.language_engines import Planish
from bench.language_field import Field, Setting, planish_setting
from bench.language_heat import Depths, Rates, choose_finalists, close_to_best
from bench.language_turns import HEAT, PHASES, PeerError, Turn, Work, seeded_tokens
from bench.worker import wait_until_idle

# Engines round their activations in different ways, so their logits are not equal.
LEAST_CORRELATION = 0.99
# How far a peer's greedy tokens may be below our best logits, in standard deviations of the logits. Rounding explains
# the first figure, a lossy recoding of the weights the second, and a token of another model is about 4 below.
ROUNDING_SHORTFALL = 0.2
GREATEST_SHORTFALL = 1.5


@dataclass(frozen=True)
class Result:
    file: Path
    threads: int
    prompt: int
    estimates: dict[Setting, Rates]
    ceilings: dict[str, Ceiling]
    ours: dict[str, list[float]]  # Tokens a second, by phase and round.
    theirs: dict[str, dict[Setting, list[float]]]  # By phase, finalist and round. Some left before the last.


def compare_logits(logits: Array, turn: Turn) -> str | None:
    """Says how a peer's logits differ from ours, if they do."""
    if turn.logits is None:
        return None
    correlation = np.corrcoef(logits, turn.logits)[0, 1]
    return None if correlation >= LEAST_CORRELATION else f"its logits correlate only {correlation:.4f} with ours"


def mean_shortfall(ours: Planish, logits: Array, prompt: int, reply: list[int]) -> float:
    """How far a peer's greedy tokens are below our best logits. `ours` has read the prompt, and gave `logits`."""
    shortfalls = []
    for index, token in enumerate(reply):
        shortfalls.append(float((logits.max() - logits[token]) / logits.std()))
        logits = ours.feed(np.array([token]), prompt + index)
    return fmean(shortfalls)


class Races:
    def __init__(self, settings: Sequence[Setting], options: argparse.Namespace) -> None:
        self._settings, self._options = settings, options
        self._depths = Depths(settings)
        self.notes: list[str] = []  # Of settings that could not run a file, or ran it less accurately.
        self.disagreements: list[str] = []

    def _note_failure(self, field: Field, setting: Setting, error: PeerError) -> None:
        self.notes.append(f"{field.file.stem}: {setting.name} did not run: {error}")
        field.unload(setting)

    def _note_disagreement(self, field: Field, setting: Setting, prompt: int, problem: str | None) -> None:
        if problem:
            self.disagreements.append(f"{field.file.stem}: {setting.name} disagrees after {prompt} tokens: {problem}")

    def _note_shortfall(self, field: Field, setting: Setting, shortfall: float) -> None:
        problem = f"its greedy tokens are {shortfall:.2f} standard deviations below our best logits"
        if not shortfall <= GREATEST_SHORTFALL:
            self._note_disagreement(field, setting, HEAT.prompt, problem)
        elif shortfall > ROUNDING_SHORTFALL:
            self.notes.append(f"{field.file.stem}: {setting.name} differs by more than rounding, yet races: {problem}")

    def _run_heat(self, field: Field, library: Path) -> dict[int, dict[Setting, Rates]]:
        """The estimates of the settings that can run the file, by the length of the prompt. Checks their outputs."""
        estimates: dict[int, dict[Setting, Rates]] = {prompt: {} for prompt in self._options.prompts}
        turns = {}
        for setting in self._settings:
            try:
                turn = turns[setting] = field.take_turn(setting, HEAT)
                for prompt, each in estimates.items():
                    each[setting] = self._depths.estimate(setting, turn.rates, field.file, field.threads, prompt)
            except PeerError as error:
                self._note_failure(field, setting, error)
        with closing(Planish(library, field.threads)) as ours:
            logits = ours.read(seeded_tokens(HEAT.prompt)).copy()
            for setting, turn in turns.items():
                self._note_disagreement(field, setting, HEAT.prompt, compare_logits(logits, turn))
                if turn.greedy:
                    self._note_shortfall(field, setting, mean_shortfall(ours, logits, HEAT.prompt, turn.greedy))
        wait_until_idle()
        return estimates

    def _run_rounds(
        self, field: Field, ours: Setting, prompt: int, finalists: dict[Setting, tuple[str, ...]]
    ) -> dict[str, dict[Setting, list[float]]]:
        """Tokens a second, by phase, setting and round. A peer leaves a phase if even its best round is far behind."""
        entrants = {ours: PHASES} | finalists
        rates: dict[str, dict[Setting, list[float]]] = {phase: {} for phase in PHASES}
        first_turns: dict[Setting, Turn] = {}
        for index in range(self._options.rounds):
            order = [setting for setting, phases in entrants.items() if phases]
            first = index % len(order)  # No engine always goes first.
            for setting in order[first:] + order[:first]:
                try:
                    turn = field.take_turn(setting, Work(prompt, self._options.new_tokens, entrants[setting]))
                except PeerError as error:
                    if setting is ours:
                        sys.exit(f"{field.file}: Planish failed: {error}")
                    self._note_failure(field, setting, error)
                    del entrants[setting]
                    continue
                first_turns.setdefault(setting, turn)
                for phase in entrants[setting]:
                    rates[phase].setdefault(setting, []).append(turn.rates[phase])
            for phase in PHASES:
                best = {peer: max(rates[phase][peer]) for peer in finalists if phase in entrants.get(peer, ())}
                for peer in best.keys() - close_to_best(best, self._options.margin):
                    entrants[peer] = tuple(each for each in entrants[peer] if each != phase)
        logits = first_turns[ours].logits
        assert logits is not None
        for setting, turn in first_turns.items():
            self._note_disagreement(field, setting, prompt, compare_logits(logits, turn))
        return rates

    def run(self, file: Path, library: Path) -> Iterator[Result]:
        options, ours = self._options, planish_setting(library)
        estimates = None
        # The heat is cheapest on the most threads, and its finalists then stay loaded for their first race.
        for threads in sorted(options.threads, reverse=True):
            ceilings = measure_ceilings(file, library, threads)
            with Field(file, threads, options.memory * 1e9) as field:
                estimates = estimates or self._run_heat(field, library)
                for prompt, estimated in estimates.items():
                    finalists = choose_finalists(estimated, options.margin, options.finalists)
                    field.unload(*(setting for setting in self._settings if setting not in finalists))
                    rates = self._run_rounds(field, ours, prompt, finalists)
                    mine = {phase: rates[phase].pop(ours) for phase in PHASES}
                    yield Result(file, threads, prompt, estimated, ceilings, mine, rates)
