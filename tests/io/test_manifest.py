"""A corpus of awkward files from many writers, kept outside the repository with the values each must give."""

import json
from pathlib import Path

import numpy as np
import pytest

CORPUS = Path(__file__).resolve().parents[3] / "shared/data/formats"
MANIFEST = CORPUS / "manifest.json"
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason=f"{CORPUS} does not exist"))
CASES = (
    [pytest.param(case, id=case["file"]) for case in json.loads(MANIFEST.read_text())]
    if MANIFEST.exists()
    else [ABSENT]
)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("flags", [[], ["--no-mmap"]], ids=["mapped", "read"])
def test_reads_the_expected_values(planish, tmp_path, case, flags):
    source = CORPUS / case["file"]
    report = planish.json("inspect", source)
    assert report["container"] == case["format"]
    planish("convert", source, "as_is.npz", *flags)
    planish("convert", source, "f32.npz", "--dtype", "f32", *flags)
    expected = np.load(CORPUS / case["expected"])
    assert sorted(tensor["name"] for tensor in report["tensors"]) == sorted(expected.files)
    for tensor in report["tensors"]:
        # An npz keeps bf16 as opaque bytes.
        got = np.load(tmp_path / ("f32.npz" if tensor["dtype"] == "bf16" else "as_is.npz"))[tensor["name"]]
        wanted = expected[tensor["name"]]
        np.testing.assert_array_equal(got, wanted.astype(wanted.dtype.newbyteorder("=")), strict=True)
    planish("diff", source, CORPUS / case["expected"])
