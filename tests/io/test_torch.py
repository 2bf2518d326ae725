"""The quick tests pickle stand-ins under PyTorch's names. Those marked `models` use PyTorch itself."""

import argparse
import collections
import os
import re
import sys
import types

import numpy as np
import pytest

from support.tensor_files import SEEDS, assert_same_bits, random_array, read_with_planish
from support.torch_files import STORAGES, Call, save, view


@pytest.fixture
def torch_names(monkeypatch):
    """Makes `torch.NAME` and `torch._utils.NAME` importable, which is all that pickle asks of them."""
    names = {}
    for module_name, members in {
        "torch": [f"{s}Storage" for s in STORAGES],
        "torch._utils": ["_rebuild_tensor_v2"],
    }.items():
        module = types.ModuleType(module_name)
        monkeypatch.setitem(sys.modules, module_name, module)
        for member in members:
            names[member] = type(member, (), {"__module__": module_name})
            setattr(module, member, names[member])
    return names


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_views_of_shared_storage(planish, tmp_path, torch_names, seed, zipped):
    random = np.random.default_rng(seed)
    root, expected = collections.OrderedDict(), {}
    for kind, dtype in STORAGES.items():
        storage = random_array(random, dtype, (2000,))
        root[kind] = {-7: []}
        for i in range(4):
            shape, strides = random.integers(0, 12, (2, random.integers(0, 5))).tolist()
            offset = int(random.integers(0, 99))
            root[kind][-7].append(view(torch_names, storage, offset, tuple(shape), tuple(strides)))
            byte_strides = [stride * storage.itemsize for stride in strides]
            expected[f"{kind}.-7.{i}"] = np.lib.stride_tricks.as_strided(storage[offset:], shape, byte_strides)
    save(tmp_path / "in", root, torch_names, 1 + seed % 5, zipped, "<>"[seed % 2])
    assert_same_bits(read_with_planish(planish, "in"), expected)


def test_plain_values_become_metadata(planish, tmp_path, torch_names):
    root = {"epoch": 3, "options": argparse.Namespace(rate=0.5, name="x"), "losses": [0.25, 0.125], "best": True}
    save(tmp_path / "in", root, torch_names)
    expected = {"epoch": 3, "options.rate": 0.5, "options.name": "x", "losses": [0.25, 0.125], "best": True}
    assert planish.json("inspect", "in")["metadata"] == expected


def test_nothing_in_a_pickle_runs(planish, tmp_path, torch_names):
    make_folder = Call(os.mkdir, str(tmp_path / "ran"))
    save(tmp_path / "in", {"w": view(torch_names, np.ones(1, "f4"), 0, (), ()), "trap": make_folder}, torch_names)
    assert "posix.mkdir" in planish("convert", "in", "out.npz").stderr
    save(tmp_path / "in", make_folder, torch_names)
    assert "posix.mkdir" in planish.error("convert", "in", "out.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("offset", "strides"), [(1, (1,)), (0, (2,)), (3, (-1,)), (-1, (1,)), (0, (1 << 62,))])
def test_a_view_cannot_leave_its_storage(planish, tmp_path, torch_names, offset, strides):
    save(tmp_path / "in", {"w": view(torch_names, np.ones(4, "f4"), offset, (4,), strides)}, torch_names)
    assert "tensor 'w': wrong size" in planish.error("inspect", "in")


def test_cycles_end_and_explosions_are_refused(planish, tmp_path, torch_names):
    cycle = {"w": view(torch_names, np.ones(1, "f4"), 0, (), ())}
    cycle["self"] = cycle
    save(tmp_path / "in", cycle, torch_names)
    assert list(read_with_planish(planish, "in")) == ["w"]
    doubling = [None]
    for _ in range(60):
        doubling = [doubling, doubling]
    save(tmp_path / "in", doubling, torch_names)
    limit = re.search(r"over the limit of (\d+)", planish.error("inspect", "in"))
    assert int(limit[1]) <= 100 * (tmp_path / "in").stat().st_size


@pytest.mark.models
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 2, 4])
def test_what_pytorch_saves(planish, tmp_path, zipped, protocol):
    import torch

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3), torch.nn.LSTMCell(2, 2))
    matrix, marked = torch.randn(5, 7), torch.randn(2)
    marked.comment = "an attribute changes how it is pickled"
    loose = {
        "transposed": matrix.T[1:, ::2],
        "expanded": matrix[2].expand(3, 7),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "conjugate": torch.randn(3, dtype=torch.cfloat).conj(),
        "negated": torch.randn(3, dtype=torch.cfloat).conj().imag,
        "marked": marked,
    }
    for dtype in (
        "bool",
        "int8",
        "int16",
        "int32",
        "uint16",
        "uint64",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float64",
    ):
        loose[dtype] = (matrix.abs() * 9).to(getattr(torch, dtype))
    root = loose | {"whole": network, "state": network.state_dict(), "numpy": np.ones(2)}
    torch.save(root, tmp_path / "in", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    expected = loose | {
        f"{key}.{name}": value for key in ("whole", "state") for name, value in network.state_dict().items()
    }
    widened = {
        name: (value.double() if value.is_floating_point() else value).numpy(force=True)
        for name, value in expected.items()
    }
    assert_same_bits(read_with_planish(planish, "in", "--dtype", "f64"), widened)


@pytest.mark.models
def test_sparse_tensors_are_refused(planish, tmp_path):
    import torch

    torch.save({"s": torch.eye(2).to_sparse()}, tmp_path / "in")
    assert "tensor 's': only dense tensors can be read" in planish.error("inspect", "in")
