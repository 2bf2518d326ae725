"""Whole networks as PyTorch exports them, against ONNX Runtime. PyTorch is imported only by tests that run."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from bench import models
from support.nets import assert_close, run_onnxruntime, run_planish

pytestmark = pytest.mark.models

TOLERANCE = 3e-4


@pytest.mark.parametrize("variant", models.VARIANTS, ids=lambda variant: variant.suffix[1:])
@pytest.mark.parametrize("name", models.ARCHITECTURES)
def test_export_matches_onnxruntime(planish, name, variant):
    path = models.onnx_model(name, variant)
    planish("compile", path, "-o", "model.so")
    first_rows = []
    for seed, batch in enumerate([1, 3 if variant.free_batch else 1]):
        feeds = {models.INPUT_NAME: models.images(batch, seed=10 + seed).numpy()}
        expected = run_onnxruntime(path, feeds)
        assert_close(run_planish(planish, "model.so", feeds), expected, TOLERANCE)
        first_rows.append(expected[models.OUTPUT_NAME][0])
    # Agreement would mean little if the output ignored the input.
    assert np.abs(first_rows[0] - first_rows[1]).max() > 100 * TOLERANCE * np.abs(first_rows).max()
    (planish.folder / "model.so").unlink()  # pytest keeps the folder, and the libraries add up to gigabytes.


@pytest.mark.parametrize("name", models.ARCHITECTURES)
def test_verify_raises_no_alarm(planish, name):
    planish("verify", models.onnx_model(name))


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_zoo_matches_torchvision(planish, name):
    network, image = models.seeded_network(name), models.images(1, seed=10)
    save_file({key: value.numpy() for key, value in network.state_dict().items()}, planish.folder / "weights")
    (logits,) = run_planish(planish, f"zoo:{name}", {"data": image.numpy()}, "--weights", "weights").values()
    assert_close({"logits": logits}, {"logits": network(image).numpy()}, TOLERANCE)
