"""Races Planish against the best setting of other engines on the same GGUF files. Exits with 1 if outputs disagree."""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib.metadata import distributions, version
from statistics import median

from bench.language_field import PEERS, peer_settings
from bench.language_heat import PROBE_STEPS
from bench.language_llama_bench import find_program
from bench.language_openvino import GENAI_PYTHON
from bench.language_options import compile_each, make_parser, positive, selected_files
from bench.language_race import Races, Result
from bench.language_seeded import CONTEXT
from bench.language_startup import print_startups
from bench.language_turns import HEAT, PHASES
from bench.race import describe_setup, print_table

# The ratios that the project aims for, by file and length of prompt.
GOALS = {
    ("tinyllama-1.1b.q4_0", 256): {"prefill": 1.9, "decode": 1.3},
    ("tinyllama-1.1b.q4_k_m", 256): {"prefill": 1.7, "decode": 1.2},
    ("tinyllama-1.1b.q8_0", 256): {"prefill": 1.55, "decode": 1.1},
    ("tinyllama-1.1b.bf16", 256): {"prefill": 1.05, "decode": 1.05},
    ("tinyllama-1.1b.q4_k_m", 4096): {"prefill": 2.0, "decode": 1.5},
    ("granite-1b-a400m.q4_k_m", 256): {"prefill": 1.4, "decode": 1.15},
}
# Decoding at this share of the read bandwidth meets its goal whatever the ratio, since no engine can be much faster.
ENOUGH_OF_BANDWIDTH = 0.9

CASE_COLUMNS = ["model", "threads", "prompt"]
RACE_COLUMNS = [
    *CASE_COLUMNS,
    "phase",
    "planish",
    "best peer",
    "ratio",
    "by round",
    "goal",
    "of ceiling",
    "its setting",
]
SETTING_COLUMNS = [*CASE_COLUMNS, "prefill, heat", "prefill", "decode, heat", "decode", "setting"]


def case_cells(result: Result) -> list[str]:
    return [result.file.stem, str(result.threads), str(result.prompt)]


def judge(result: Result, phase: str, ratio: float, share: float) -> str:
    goal = GOALS.get((result.file.stem, result.prompt), {}).get(phase)
    if goal is None:
        return ""
    if ratio >= goal:
        return f"{goal}, met"
    return f"{goal}, met by bandwidth" if phase == "decode" and share >= ENOUGH_OF_BANDWIDTH else f"{goal}, missed"


def race_row(result: Result, phase: str) -> list[str]:
    ours, ceiling = result.ours[phase], result.ceilings[phase]
    theirs = {setting: rounds for setting, rounds in result.theirs[phase].items() if len(rounds) == len(ours)}
    share = median(ours) / ceiling.tokens_per_second
    start, of_ceiling = [*case_cells(result), phase, f"{median(ours):.1f}"], f"{share:.0%} of {ceiling.name}"
    if not theirs:
        return [*start, "", "", "", "", of_ceiling, "no peer ran"]
    best = max(theirs, key=lambda setting: median(theirs[setting]))
    ratio = median(ours) / median(theirs[best])
    by_round = [mine / other for mine, other in zip(ours, theirs[best], strict=True)]
    compared = [f"{median(theirs[best]):.1f}", f"{ratio:.2f}", f"{min(by_round):.2f} to {max(by_round):.2f}"]
    return [*start, *compared, judge(result, phase, ratio, share), of_ceiling, best.name]


def setting_rows(result: Result) -> Iterator[list[str]]:
    for setting, estimate in result.estimates.items():
        row = case_cells(result)
        for phase in PHASES:
            rounds = result.theirs[phase].get(setting)
            row += [f"{estimate[phase]:.1f}", f"{median(rounds):.1f}" if rounds else ""]
        yield [*row, setting.name]


def describe_peers(options: argparse.Namespace) -> list[str]:
    peers = [f"llama-cpp-python {version('llama-cpp-python')}"] if "llama.cpp" in options.peers else []
    if "openvino" in options.peers:
        folders = [str(folder) for folder in GENAI_PYTHON.parent.parent.glob("lib/*/site-packages")]
        peers += [f"openvino-genai {each.version}" for each in distributions(name="openvino-genai", path=folders)]
    return peers + [f"{program.label} at {program.path}" for program in options.llama_bench]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__, rounds=3)
    add = parser.add_argument
    add("--prompts", nargs="*", type=positive, default=[256], help="a race for each length")
    add("--new-tokens", type=positive, default=16, help="tokens that are made after the prompt")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="the installed engines that take part")
    add("--llama-bench", action="append", type=find_program, default=[], metavar="[LABEL=]PATH", help="another peer")
    add("--margin", type=float, default=0.25, help="a setting that is behind the best peer by more leaves the phase")
    add("--finalists", type=positive, default=3, help="settings in a phase's rounds, unless more engines are close")
    add("--all-settings", action="store_true", help="let every setting enter the rounds")
    add("--memory", type=positive, default=12, help="the GB that loaded engines may hold together")
    add("--no-startup", action="store_true", help="leave out the table of starts and memory")
    options = parser.parse_args()
    labels = [program.label for program in options.llama_bench]
    if len({*labels, *PEERS}) < len(labels) + len(PEERS):
        parser.error("a --llama-bench program has the name of another peer; give each its own, as LABEL=PATH")
    if not 0 <= options.margin <= 1:
        parser.error(f"--margin is {options.margin}; expected a share from 0 to 1")
    if max(options.prompts, default=0) + options.new_tokens > CONTEXT:
        parser.error(f"a prompt and --new-tokens together must fit the models' context of {CONTEXT} tokens")
    if options.all_settings:
        options.margin, options.finalists = 1, sys.maxsize
    return options


def main() -> int:
    options = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    length = max([HEAT.prompt, *options.prompts]) + max(options.new_tokens, PROBE_STEPS)
    races = Races(peer_settings(options.peers, options.llama_bench, length), options)
    print("; ".join([describe_setup([]), *describe_peers(options)]), flush=True)
    files = selected_files(options)
    if not options.no_startup:
        print_startups(files)
    if not options.prompts:
        return 0
    results: list[Result] = []

    def race_rows() -> Iterator[list[str]]:
        for file, library in compile_each(files):
            for result in races.run(file, library):
                results.append(result)
                yield from (race_row(result, phase) for phase in PHASES)

    title = (
        f"Tokens a second, reading a prompt and then making {options.new_tokens}: medians of {options.rounds} rounds."
    )
    print_table(title, RACE_COLUMNS, race_rows())
    print_table(
        f"Every peer setting, in the heat (threads: {max(options.threads)}) and in the rounds that it entered.",
        SETTING_COLUMNS,
        (row for result in results for row in setting_rows(result)),
    )
    print("", *races.notes, *races.disagreements, sep="\n")
    return 1 if races.disagreements else 0


if __name__ == "__main__":
    sys.exit(main())
