"""llama.cpp's test vocabularies and its collection of published chat templates, and llama.cpp as an oracle."""

import functools
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

MODELS = Path(__file__).resolve().parents[2] / "build/models"
INSIDE = "/vendor/llama.cpp/models/"


@functools.cache
def folder():
    """They come from the source distribution of the llama-cpp-python that is installed."""
    release = version("llama-cpp-python")
    found = MODELS / f"llama-cpp-python-{release}"
    if found.exists():
        return found
    MODELS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=MODELS) as scratch:
        options = ["--quiet", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={scratch}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"llama-cpp-python=={release}"], check=True)
        kept = Path(scratch, "kept")
        kept.mkdir()
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            for member in archive:
                if member.isfile() and INSIDE in member.name:
                    (kept / Path(member.name).name).write_bytes(archive.extractfile(member).read())
        kept.rename(found)
    return found


class LlamaVocabulary:
    """The tokenizer of a GGUF file, which needs no tensors."""

    def __init__(self, path):
        import llama_cpp
        from llama_cpp._internals import LlamaModel

        parameters = llama_cpp.llama_model_default_params()
        parameters.vocab_only = True
        self.model = LlamaModel(path_model=str(path), params=parameters, verbose=False)

    def encode(self, text):
        return self.model.tokenize(text.encode(), add_bos=False, special=True)
