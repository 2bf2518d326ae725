"""A cheap estimate of every peer setting's speed, which decides the settings that enter the timed rounds.

Each setting runs a short prompt on the real file. A long prompt differs from that only by attention, which costs the
same in every layer and for every type of weight, so that part is timed on a model of one layer and almost no weights.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bench.language_field import Field, Setting
from bench.language_models import attention_probe
from bench.language_turns import HEAT, PHASES, Work

# Up to this length attention is a small part of the time, and the short prompt stands for the real one.
LONGEST_SHORT_PROMPT = 512
PROBE_STEPS = 32

Rates = dict[str, float]  # Tokens a second, by phase.


class Depths:
    """Corrects the rates of the short prompt for a long one."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        self._probed_by = {(setting.engine, setting.attention): setting for setting in settings}
        self._layer_seconds = cache(self._probe)

    def _probe(self, setting: Setting, probe: Path, threads: int, prompt: int) -> dict[str, float]:
        """The seconds that the long prompt adds to each token in each layer."""
        with Field(probe, threads, most_bytes=0) as field:
            short, long = (field.take_turn(setting, Work(each, PROBE_STEPS)).rates for each in (HEAT.prompt, prompt))
        # A step of decoding has a fixed cost, which does not recur in each layer. In a long prompt that is negligible.
        return {"prefill": 1 / long["prefill"], "decode": max(1 / long["decode"] - 1 / short["decode"], 0)}

    def estimate(self, setting: Setting, short: Rates, file: Path, threads: int, prompt: int) -> Rates:
        if prompt <= LONGEST_SHORT_PROMPT:
            return short
        probe, layers = attention_probe(file)
        added = self._layer_seconds(self._probed_by[setting.engine, setting.attention], probe, threads, prompt)
        return {phase: 1 / (1 / short[phase] + layers * added[phase]) for phase in PHASES}


def close_to_best(rates: dict[Setting, float], margin: float) -> list[Setting]:
    """The settings that are at most `margin` slower than the fastest, fastest first."""
    ranked = sorted(rates, key=rates.__getitem__, reverse=True)
    return [setting for setting in ranked if rates[setting] >= (1 - margin) * rates[ranked[0]]]


def choose_finalists(estimates: dict[Setting, Rates], margin: float, most: int) -> dict[Setting, tuple[str, ...]]:
    """The phases that each setting enters: those in which it is at most `margin` slower than the fastest.

    A short prompt ranks one engine's settings better than it ranks engines, so each engine's fastest gets twice the
    margin, and always has a place. The others enter, fastest first, until the phase has `most`.
    """
    phases: dict[Setting, tuple[str, ...]] = {}
    for phase in PHASES:
        rates = {setting: each[phase] for setting, each in estimates.items()}
        leaders = list({setting.engine: setting for setting in reversed(close_to_best(rates, 2 * margin))}.values())
        others = [setting for setting in close_to_best(rates, margin) if setting not in leaders]
        for setting in leaders + others[: max(most - len(leaders), 0)]:
            phases[setting] = (*phases.get(setting, ()), phase)
    return phases
