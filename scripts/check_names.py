"""Checks that no two namespace-level types in src/ and include/ share a name, whatever their namespace or case.

A reader who searches for a type should find one definition. A type inside a class or a function is qualified by it,
and an alias only repeats another type, so neither counts.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# clang-format indents whatever is inside a class or a function, but not what is inside a namespace. A qualifier in
# lower case is a namespace, and any other is a class. Specialisations and forward declarations do not match.
DEFINITION = re.compile(
    r"^(?:typedef )?(?:class|struct|union|enum(?: class)?) (?:(?:__attribute__|alignas)\(\S+\) |\[\[\w+\]\] )?"
    r"(?:[a-z_]+::)*(\w+)(?: final)?\s+(?:\{|:\s)",
    re.MULTILINE,
)


def definitions(path: Path) -> Iterator[tuple[str, str]]:
    """The name and the place of each type that the file defines."""
    text = path.read_text()
    for match in DEFINITION.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        yield match[1], f"{path.relative_to(ROOT)}:{line}"


def main() -> int:
    paths = sorted(path for top in ("include", "src") for path in (ROOT / top).rglob("*"))
    places = defaultdict(list)
    for path in paths:
        for name, place in definitions(path) if path.suffix in {".cpp", ".h"} else ():
            places[name.lower()].append(f"{place}: {name}")
    clashes = [found for _, found in sorted(places.items()) if len(found) > 1]
    for found in clashes:
        print("these types share a name:", *found, sep="\n  ", file=sys.stderr)
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
