"""Checks that the product names no model family outside that family's own file and the one list."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRODUCT = ["include", "python", "runtime", "src"]
FAMILIES = "src/import/models/families"
THE_LIST = "src/io/known_models.cpp"

# Text that spells a family's name and means something else, with the files that may have it.
EXCEPTIONS = {
    "llama.cpp": "",  # The project that defines GGUF.
    '"llama3"': "src/import/models/hugging_face_rope.cpp",  # A rope_type of transformers, open to every family.
    "llama_4_scaling_beta": "src/import/models/families/mistral3.cpp",  # A key of that family's config.json.
    "llama": "src/io/media/imagenet_classes.txt",  # The animal.
}

# A family's file names it by these: its GGUF architecture, and the model types that it lists.
DECLARED = re.compile(r'architecture = "(\w+)"|\{(?:\.name = )?"(\w+)",(?!\s*")')
# Families that only the list knows: those whose legacy files can be read but not run.
LEGACY = re.compile(r'^ +\{(?:\.architecture = )?"(\w+)", (?:\.fields = )?\{k', re.MULTILINE)
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
MOST_WORDS = 4


def spellings(text: str) -> Iterator[str]:
    """Each run of a few words, in lower case and joined, so that kGptNeoX and GPT-NeoX both give "gptneox"."""
    words = [word.lower() for word in WORD.findall(text)]
    for first in range(len(words)):
        for last in range(first, min(first + MOST_WORDS, len(words))):
            yield "".join(words[first : last + 1])


def owners(root: Path) -> dict[str, str]:
    """For each name of a family, the file that may use it."""
    found = dict.fromkeys(LEGACY.findall((root / THE_LIST).read_text()), THE_LIST)
    for path in (root / FAMILIES).glob("*.cpp"):
        names = [path.stem, *("".join(groups) for groups in DECLARED.findall(path.read_text()))]
        found |= {name.replace("_", ""): str(path.relative_to(root)) for name in names}
    return found


def violations(root: Path) -> Iterator[str]:
    owner_of = owners(root)
    for path in sorted(path for top in PRODUCT for path in (root / top).rglob("*")):
        name = str(path.relative_to(root))
        if not path.is_file() or str(Path(name).with_suffix(".cpp")) == THE_LIST or "__pycache__" in path.parts:
            continue
        text = path.read_text()
        for allowed, place in EXCEPTIONS.items():
            if name.startswith(place):
                text = text.replace(allowed, "")
        for number, line in enumerate(text.splitlines(), start=1):
            for family in sorted(owner_of.keys() & spellings(line)):
                # A successor's name starts with its predecessor's.
                if not any(own.startswith(family) and owner == name for own, owner in owner_of.items()):
                    yield f"{name}:{number}: names the family {family}, which belongs in {owner_of[family]}"


def main() -> int:
    found = list(violations(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT))
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
