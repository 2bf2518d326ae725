"""Runs clang-tidy on the given files, and on the others of their folders.

Most of its time goes into headers, so each folder's files are pasted into one, and the places that clang-tidy names
are translated back. Including them instead would not do: several checks look only at a unit's main file.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASTED = BUILD / "tidy"
# For the examples and the wheel's own file, which the build does not know.
INCLUDES = [f"-isystem{BUILD / 'demo'}", "-isystem/usr/lib/llvm-19/include", f"-I{ROOT / 'include'}", f"-I{ROOT}"]


@dataclass
class Unit:
    file: Path
    places: list[str] = field(default_factory=list)
    """For each line of a pasted file, its FILE:LINE."""


def paste(sources: list[Path], file: Path) -> Unit:
    lines: list[str] = []
    places: list[str] = []
    included: set[str] = set()
    for source in sources:
        own = source.read_text().splitlines()
        lines += ["" if line in included else line for line in own]
        places += [f"{source}:{number}" for number in range(1, len(own) + 1)]
        included |= {line for line in own if line.startswith("#include")}
    file.write_text("\n".join(lines) + "\n")
    return Unit(file, places)


def units_of(files: set[Path]) -> list[Unit]:
    """Also writes their compile commands."""
    PASTED.mkdir(exist_ok=True)
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    groups: dict[tuple[str, Path], list[dict[str, str]]] = {}
    for command in commands:
        # clang-tidy is of another release than the compiler, so it cannot read the precompiled header.
        command["command"] = re.sub(r" -Xclang -include(-pch)? -Xclang \S+", "", command["command"])
        source = Path(command["file"])
        if source.suffix == ".cpp" and source.parent.name != "stand_ins":
            target = command["command"].rpartition(" -o ")[2].partition(".dir/")[0]
            groups.setdefault((target, source.parent), []).append(command)
    units = []
    alone = set(files)
    for number, group in enumerate(groups.values()):
        sources = [Path(command["file"]) for command in group]
        if files.isdisjoint(sources):
            continue
        alone -= set(sources)
        file = PASTED / f"{sources[0].parent.name}_{number}.cpp"
        units.append(paste(sources, file))
        command = group[0]["command"].replace(str(sources[0]), str(file))
        commands.append(group[0] | {"file": str(file), "command": command})
    (PASTED / "compile_commands.json").write_text(json.dumps(commands))
    return sorted(units, key=lambda unit: -len(unit.places)) + [Unit(file) for file in sorted(alone)]


def passes(unit: Unit) -> bool:
    command = ["clang-tidy-22", "-p", str(PASTED), "--quiet", *(f"--extra-arg={flag}" for flag in INCLUDES)]
    result = subprocess.run([*command, unit.file], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        place = re.compile(rf"{re.escape(str(unit.file))}:(\d+)")
        print(place.sub(lambda found: unit.places[int(found[1]) - 1], result.stdout) if unit.places else result.stdout)
    return result.returncode == 0


def main() -> int:
    units = units_of({Path(name).resolve() for name in sys.argv[1:]})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, units))) else 1


if __name__ == "__main__":
    sys.exit(main())
