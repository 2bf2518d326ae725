"""The tokens a second that this machine's arithmetic and memory allow a model, measured now."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.language_models import model_facts
from bench.language_worker import pin_to_cores
from bench.race import PLANISH


@dataclass(frozen=True)
class Ceiling:
    tokens_per_second: float
    name: str


def profile(model: Path, threads: int, *options: str) -> Any:
    command = [str(PLANISH), "bench", str(model), f"--threads={threads}", "--profile", "--json", *options]
    return json.loads(subprocess.check_output(command, preexec_fn=pin_to_cores(threads)))


def measure_ceilings(file: Path, library: Path, threads: int) -> dict[str, Ceiling]:
    """By phase. They count the weights' products and bytes, and not attention."""
    facts = model_facts(file)
    machine = profile(library, threads, "--prompt-tokens=0", "--new-tokens=0")
    bandwidth = machine["bandwidth_gb_per_s"]
    # Halves are multiplied as words, of which an instruction takes half as many as of bytes.
    peak = machine["int8_peak_gops"] / (1 if facts.is_quantised else 2)
    unit = "GOP/s int8" if facts.is_quantised else "GOP/s int16"
    return {
        "prefill": Ceiling(peak * 1e9 / facts.operations, f"{peak:.0f} {unit}"),
        "decode": Ceiling(bandwidth * 1e9 / facts.bytes_read, f"{bandwidth:.1f} GB/s"),
    }
