"""Any build of `llama-bench` as a peer: llama.cpp's own, or ik_llama.cpp's. Its --help says which flags it takes.

The program starts anew for each turn, and times itself, so loading and repacking are not counted.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from bench.language_turns import WARM_UP_TOKENS, PeerError, Turn, Work
from bench.language_worker import last_line, pin_to_cores


@dataclass(frozen=True)
class Program:
    label: str
    path: Path
    usage: str

    def has(self, flag: str) -> bool:
        return flag in re.split(r"[\s,]+", self.usage)

    def settings(self) -> list[dict[str, str]]:
        """Each combination of repacking and flash attention that the program can choose."""
        choices = {flag: ("1", "0") for flag in ("-rtr", "--repack", "-fa") if self.has(flag)}
        if re.search(r"--flash-attn +<on\|", self.usage):
            choices["-fa"] = ("on", "off")
        return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def find_program(text: str) -> Program:
    """Parses the argument [LABEL=]PATH."""
    label, path = text.split("=", 1) if "=" in text and not Path(text).exists() else ("llama-bench", text)
    try:
        printed = subprocess.run([Path(path).absolute(), "--help"], capture_output=True, text=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot run {path}: {error.strerror}; expected [LABEL=]PATH") from None
    program = Program(label, Path(path).absolute(), printed.stdout + printed.stderr)
    if not program.has("--n-prompt") or not (program.has("-gp") or program.has("--n-depth")):
        raise argparse.ArgumentTypeError(
            f"{path} is no llama-bench that can decode after a prompt: its --help must list --n-prompt, and -d or -gp"
        )
    return program


class LlamaBench:
    def __init__(self, program: Program, flags: dict[str, str], file: Path, threads: int) -> None:
        self._program, self._threads = program, threads
        self._command = [str(program.path), "-m", str(file), "-t", str(threads), "-ngl", "0", "-r", "1", "-o", "json"]
        self._command += [word for pair in flags.items() for word in pair]

    def _run(self, arguments: str, **expected: int) -> tuple[float, str]:
        """The tokens a second of the last test, whose report must have the `expected` fields, and the log."""
        printed = subprocess.run(
            [*self._command, *arguments.split()],
            capture_output=True,
            text=True,
            errors="replace",
            preexec_fn=pin_to_cores(self._threads),
        )
        if printed.returncode != 0:
            raise PeerError(f"it exited with {printed.returncode}: {last_line(printed.stderr)}")
        # ik_llama.cpp prints some of its log among the JSON, so the fields are picked out by name.
        fields = {
            name: float(value) for name, value in re.findall(r'^ +"(\w+)": ([\d.]+),?$', printed.stdout, re.MULTILINE)
        }
        found = {name: fields.get(name) for name in expected}
        if found != expected or "avg_ts" not in fields:
            raise PeerError(f"with {arguments}, it reported {found}; expected {expected} and avg_ts")
        return fields["avg_ts"], printed.stderr

    def _turn_by_gp(self, work: Work) -> Turn:
        """-gp times only the decoding, but the log has the prompt's time, which saves reading the prompt twice."""
        new = work.new if "decode" in work.phases else 1
        decode, log = self._run(f"-v -p 0 -n 0 -gp {work.prompt},{new}", n_prompt=work.prompt, n_gen=new)
        read = re.search(rf"prompt eval time = +([\d.]+) ms / +{work.prompt} tokens", log)
        if not read:
            raise PeerError(f"its log has no 'prompt eval time' for {work.prompt} tokens")
        rates = {"prefill": 1e3 * work.prompt / float(read[1]), "decode": decode}
        return Turn({phase: rates[phase] for phase in work.phases})

    def _turn_by_depth(self, work: Work) -> Turn:
        rates = {}
        if "prefill" in work.phases:
            # The program's own warm-up reads the whole prompt. A short test before it does as well.
            prompts = f"--no-warmup -p {WARM_UP_TOKENS}," if self._program.has("--no-warmup") else "-p "
            rates["prefill"], _ = self._run(f"{prompts}{work.prompt} -n 0", n_prompt=work.prompt, n_gen=0)
        if "decode" in work.phases:
            rates["decode"], _ = self._run(f"-p 0 -n {work.new} -d {work.prompt}", n_depth=work.prompt, n_gen=work.new)
        return Turn(rates)

    def take_turn(self, work: Work) -> Turn:
        return self._turn_by_gp(work) if self._program.has("-gp") else self._turn_by_depth(work)

    def resident_bytes(self) -> int:
        return 0  # Nothing stays loaded between turns.

    def close(self) -> None:
        pass
