import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import planish as package
from bench.tosa_libraries import BITS, OURS, THEIR_PYTHON, config_of, theirs

EXAMPLES = Path(__file__).resolve().parents[3] / "shared/data/tosa"


def entry_of(kind, shape=(3, 5)):
    info = {"rng_seed": 7, "range": ["-5000", "5000"]}
    return config_of(
        {"generator": "PSEUDO_RANDOM", "data_type": kind, "shape": list(shape), "pseudo_random_info": info}
    )["tensors"]["x"]


def description_of(entries, **changes):
    files = {"ifm_name": list(entries), "ifm_file": [f"{name}.npy" for name in entries]}
    data_gen = {"version": "1.0", "tensors": entries}
    return (
        {"tosa_file": "t.tosa", "ofm_name": ["y"], "ofm_file": ["y.npy"], "meta": {"data_gen": data_gen}}
        | files
        | changes
    )


def write_test(folder, description):
    folder.mkdir()
    (folder / "desc.json").write_text(json.dumps(description, indent=2))
    return folder


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.npy")}


@pytest.mark.skipif(not EXAMPLES.exists(), reason="the shared test data is not beside this checkout")
def test_recorded_folders(planish, tmp_path):
    listings = list(EXAMPLES.glob("*/expected.sha256"))
    assert listings
    for listing in listings:
        folder = tmp_path / listing.parent.name
        folder.mkdir()
        shutil.copyfile(listing.with_name("desc.json"), folder / "desc.json")
        planish("datagen", folder)
        found = {f"{hashlib.sha256(content).hexdigest()}  {name}" for name, content in files_in(folder).items()}
        assert found == set(listing.read_text().splitlines())


def test_either_tool_with_either_library_writes_the_same_files(planish, tmp_path):
    entries = {kind: entry_of(kind) for kind in BITS} | {
        "scalar": entry_of("FP32", ()),
        "long": entry_of("INT8", [1] * 15),
    }
    entries["unsigned"] = entry_of("INT16") | {"unsigned_data": True}
    folders = [write_test(tmp_path / str(number), description_of(entries)) for number in range(4)]
    wrapper = [THEIR_PYTHON, "-m", "tosa_tools.generator.datagenerator", "--generate-lib-path"]
    subprocess.run([*wrapper, theirs("generate"), folders[0]], check=True)
    subprocess.run([*wrapper, OURS, folders[1]], check=True)
    planish("datagen", folders[2])
    planish("datagen", folders[3], "--generate-lib-path", theirs("generate"))
    assert len(files_in(folders[0])) == len(entries)
    for folder in folders[1:]:
        assert files_in(folder) == files_in(folders[0])


def test_python(tmp_path):
    description = description_of({kind: entry_of(kind) for kind in BITS})
    generator = package.tosa.DataGenerator()
    assert generator.check_config(description)
    assert not generator.check_config({"meta": {}})
    with pytest.raises(package.Error, match="set_config"):
        generator.write_numpy_files(tmp_path)
    generator.set_config(description)
    generator.write_numpy_files(tmp_path)
    for kind in BITS:
        tensor = generator.get_tensor_data(kind)
        assert (tensor.shape, tensor.tobytes()) == ((3, 5), np.load(tmp_path / f"{kind}.npy").tobytes())
    assert generator.get_tensor_data("BF16").dtype.name == "bfloat16"
    assert generator.get_tensor_data("x", config_of(entry_of("INT4", [9]))).shape == (9,)
    with pytest.raises(package.Error, match=r"\$.tensors.x.shape\[0\]"):
        generator.get_tensor_data("x", config_of(entry_of("INT4", [0])))


def test_a_byte_order_mark_crlf_and_old_keys(planish, tmp_path):
    description = description_of({"a": entry_of("FP32")})
    planish("datagen", write_test(tmp_path / "plain", description))
    folder = write_test(tmp_path / "old", description | {"expected_return_code": 0, "ifm_file": ["a"]})
    (folder / "desc.json").write_bytes((folder / "desc.json").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    planish("datagen", folder)
    assert files_in(folder) == files_in(tmp_path / "plain") != {}


def test_each_failure_is_named_and_nothing_leaves_the_folder(planish, tmp_path):
    entries = dict.fromkeys(["good", "up", "absolute", "linked", "dangling"], entry_of("FP32")) | {
        "bad": entry_of("FP5")
    }
    files = ["good.npy", "../up.npy", str(tmp_path / "absolute.npy"), "out/linked.npy", "dangling.npy", "bad.npy"]
    folder = write_test(tmp_path / "test", description_of(entries, ifm_file=files))
    (folder / "out").symlink_to(tmp_path)
    (folder / "dangling.npy").symlink_to(tmp_path / "dangling.npy")
    message = planish.error("datagen", folder)
    assert [line.split(":")[0] for line in message.splitlines()[1:]] == list(entries)[1:]
    assert (folder / "good.npy").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["test"]


def test_only_earlier_inputs_are_replaced(planish, tmp_path):
    entries = dict.fromkeys(["first", "again", "result", "notes"], entry_of("FP32"))
    folder = write_test(tmp_path / "test", description_of(entries, ifm_file=["a.npy", "./a", "y.npy", "notes.npy"]))
    for name in ("a.npy", "y.npy"):
        np.save(folder / name, [1])
    (folder / "notes.npy").write_text("mine")
    before = files_in(folder)
    message = planish.error("datagen", folder)
    assert [line.split(":")[0] for line in message.splitlines()[1:]] == list(entries)[1:]
    assert {name for name, content in files_in(folder).items() if content != before[name]} == {"a.npy"}


def test_exit_statuses(planish, tmp_path):
    description = description_of({"a": entry_of("FP32") | {"shap": 1, "input_pos": "0"}}, ofm_name=[])
    message = planish.error("datagen", write_test(tmp_path / "schema", description))
    assert all(part in message for part in ["$.meta.data_gen.tensors.a.input_pos:", "'shap'", "$.ofm_name:"]), message
    assert "cannot open" in planish.error("datagen", "schema", "--generate-lib-path=none.so")
    assert "data_gen" in planish.error("datagen", write_test(tmp_path / "plain", {}), status=2)
    assert "desc.json" in planish.error("datagen", "absent", status=2)
    (tmp_path / "plain/desc.json").write_text("{\n  oops")
    assert "damaged at byte 5" in planish.error("datagen", "plain", status=2)
