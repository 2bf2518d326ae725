"""Runs the races that the project is judged by, prints their table, and draws it. Exits with 1 if we are wrong."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.race import Conditions, describe_setup, milliseconds, prepare, print_table, race

THREADS = (1, 2)
MAIN_MODELS = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "minilm": "MiniLM"}
OTHER_MODELS = {
    "vgg16": "VGG-16",
    "densenet121": "DenseNet-121",
    "efficientnet_b0": "EfficientNet-B0",
    "mobilenet_v3_large": "MobileNetV3",
    "shufflenet_v2_x1_0": "ShuffleNetV2",
    "deeplabv3": "DeepLabV3",
    "ssdlite": "SSDLite",
    "detr": "DETR",
    "vit": "ViT-B/16",
    "whisper_encoder": "Whisper encoder",
    "piper": "Piper",
    "lstm": "LSTM",
}


@dataclass(frozen=True)
class Section:
    conditions: Conditions
    goals: dict[str, float]  # By model, for one thread.
    features: tuple[str, ...] = ()  # As Linux names them. The CPU needs one.


SECTIONS = {
    "f32": Section(Conditions(), dict(zip(MAIN_MODELS, (2.4, 1.7, 1.4, 1.45), strict=True))),
    "bf16": Section(Conditions("bf16"), dict.fromkeys(MAIN_MODELS, 1.25), ("avx512_bf16", "bf16")),
    "int8": Section(Conditions("int8"), dict.fromkeys(MAIN_MODELS, 1.25), ("avx512_vnni", "asimddp")),
    "batch 16": Section(Conditions(batch=16), dict.fromkeys(MAIN_MODELS, 1)),
    "AVX2": Section(Conditions(avx2=True), dict.fromkeys(MAIN_MODELS, 1), ("avx2",)),
    "others": Section(Conditions(), dict.fromkeys(OTHER_MODELS, 1) | {"vit": 1.45, "whisper_encoder": 1.45}),
}


@dataclass(frozen=True)
class Result:
    ours: float
    theirs: float
    rival: str
    is_right: bool

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


@dataclass(frozen=True)
class Row:
    section: str
    model: str
    results: list[Result]  # For each of THREADS.

    @property
    def goal(self) -> float:
        return SECTIONS[self.section].goals[self.model]

    @property
    def label(self) -> str:
        name = (MAIN_MODELS | OTHER_MODELS)[self.model]
        return name if self.section == "others" else f"{name}, {self.section}"

    def cells(self) -> list[str]:
        cells = [self.label, f"{self.goal:g}"]
        for threads, result in zip(THREADS, self.results, strict=True):
            is_short = threads == 1 and result.ratio < self.goal
            ratio = f"{result.ratio:.2f}" + " (short)" * is_short if result.is_right else "WRONG"
            cells += [milliseconds(result.ours), f"{milliseconds(result.theirs)} {result.rival}", ratio]
        return cells


def measure(name: str, rounds: int, seconds: float) -> Iterator[Row]:
    section = SECTIONS[name]
    if section.features and not set(section.features) & set(Path("/proc/cpuinfo").read_text().split()):
        print(f"{name} is unmeasured: this CPU lacks {' or '.join(section.features)}", file=sys.stderr)
        return
    engines = [engine for engine in section.conditions.engines() if engine != "pinned"]
    for model in section.goals:
        with tempfile.TemporaryDirectory() as scratch:
            prepared = prepare(model, engines, section.conditions, Path(scratch))
            os.sync()
            results = []
            for threads in THREADS:
                outcome = race(prepared, threads, rounds, seconds)
                rival = outcome.rival()
                assert rival
                times = outcome.seconds("planish"), outcome.seconds(rival)
                results.append(Result(*times, rival, outcome.is_right("planish")))
        yield Row(name, model, results)


def draw(rows: list[Row], title: str, path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "planish", "font.size": 9})
    figure = Figure((7.5, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for i, (threads, colour) in enumerate(zip(THREADS, ("#1f5f99", "#8fbbe0"), strict=True)):
        places = [place + 0.4 * i - 0.2 for place in range(len(rows))]
        ratios = [row.results[i].ratio for row in rows]
        bars = axes.barh(places, ratios, 0.4, color=colour, label=f"{threads} thread" + "s" * (threads > 1))
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=7)
    axes.scatter([row.goal for row in rows], range(len(rows)), marker="|", s=260, color="#c2410c", label="goal")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="The fastest peer's time over Planish's")
    axes.set_title(title, fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--sections", nargs="+", choices=list(SECTIONS), default=list(SECTIONS), help="which to run")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a turn")
    parser.add_argument("--chart", type=Path, default=Path("docs/scoreboard.svg"), help="the picture to write")
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool has nothing to do in the workers.
    setup = describe_setup(Conditions().engines())
    rows: list[Row] = []

    def cells() -> Iterator[list[str]]:
        for section in arguments.sections:
            for row in measure(section, arguments.rounds, arguments.seconds):
                rows.append(row)
                yield row.cells()

    columns = ["Milliseconds", "Goal", "1 thread", "Fastest peer", "Ratio", "2 threads", "Fastest peer", "Ratio"]
    print_table(setup, columns, cells())
    if others := [row for row in rows if row.section == "others"]:
        means = [f"{geometric_mean(row.results[i].ratio for row in others):.2f}" for i in range(len(THREADS))]
        print(f"\nThe geometric mean over the other {len(others)} models is {' and '.join(means)}; the goal is 1.6.")
    if rows:
        draw(rows, setup, arguments.chart)
    return 0 if all(result.is_right for row in rows for result in row.results) else 1


if __name__ == "__main__":
    sys.exit(main())
