"""Settings for pictures and timm's arguments, against transformers and timm themselves."""

import json
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from support.nets import Net, assert_close, load_npz, run_planish

pytestmark = pytest.mark.models

PROCESSORS = (
    "Beit Bit Blip ChineseCLIP CLIP ConditionalDetr ConvNext DeformableDetr DeiT Detr DPT EfficientNet Levit "
    "MobileNetV1 MobileNetV2 MobileViT OwlViT PoolFormer Pvt RTDetr Segformer Siglip ViT Yolos"
)
FLAGS = (
    "do_resize do_center_crop do_rescale do_normalize do_pad default_to_square keep_aspect_ratio include_top "
    "rescale_offset do_flip_channel_order use_square_size do_convert_rgb pad_and_return_pixel_mask"
)
CHOICES = {flag: [True, False, None] for flag in FLAGS.split()} | {
    "resample": [0, 1, 2, 3, None],
    "crop_size": [33, [30, 71], {"height": 41, "width": 20}],
    "rescale_factor": [0.01],
    "image_mean": [0.3, [0.1, 0.2, 0.3]],
    "image_std": [0.3, [0.4, 0.2, 0.3]],
    "pad_size": [{"height": 150, "width": 160}],
    "crop_pct": [0.7, None],
    "max_size": [50, None],
    "ensure_multiple_of": [14],
}
SIZES = [
    40,
    [37, 52],
    {"shortest_edge": 45},
    {"shortest_edge": 45, "longest_edge": 55},
    {"height": 48, "width": 48},
    {"max_height": 40, "max_width": 47},
]


@pytest.fixture
def check(planish):
    net = Net(h=8, w=8)
    net.save(planish.folder / "model.onnx", net.op("Identity", net.input(1, 3, "h", "w", name="x")))

    def check(image, expected, settings):
        image.save(planish.folder / "picture.png")
        planish("run", ".", "--input", "x=picture.png", "-o", "out.npz")
        (planes,) = load_npz(planish.folder / "out.npz").values()
        assert planes.shape == expected.shape, settings
        levels = np.abs(planes - expected) / np.ptp(expected) * 255
        assert levels.max() < 3, settings
        assert levels.mean() < 0.1, settings

    return check


def picture(rng, least=30, most=130):
    size = (rng.randrange(least, most), rng.randrange(least, most))
    numbers = np.random.default_rng(0)
    colours = Image.fromarray(numbers.integers(30, 226, (7, 9, 3), np.uint8)).resize(size, Image.BILINEAR)
    return Image.fromarray((np.asarray(colours) + numbers.integers(-30, 30, (size[1], size[0], 1))).astype(np.uint8))


def by_transformers(folder, image):
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")["pixel_values"].float().numpy()


@pytest.mark.parametrize(
    "repo", ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small", "facebook/detr-resnet-50"]
)
def test_published_settings(planish, check, repo):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(hf_hub_download(repo, name), planish.folder)
    image = picture(random.Random(repo), 200, 700)
    check(image, by_transformers(planish.folder, image), repo)


@pytest.mark.parametrize("name", PROCESSORS.split())
def test_changed_settings(planish, check, name):
    rng, compared = random.Random(name), 0
    for trial in range(12):
        settings = {"image_processor_type": f"{name}ImageProcessor"}
        if trial > 0:
            settings |= {"size": rng.choice(SIZES)} | {
                key: rng.choice(CHOICES[key]) for key in rng.sample([*CHOICES], 6)
            }
        (planish.folder / "preprocessor_config.json").write_text(json.dumps(settings))
        image = picture(rng)
        try:
            expected = by_transformers(planish.folder, image)
        except (ValueError, TypeError, RuntimeError, AttributeError):
            continue  # The settings contradict each other.
        check(image, expected, settings)
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_transforms(planish, check, mode, interpolation):
    import timm

    rng = random.Random(mode + interpolation)
    for size in ([3, 32, 32], [3, 31, 48]):
        settings = {"input_size": size, "crop_mode": mode, "interpolation": interpolation, "mean": [0.4, 0.5, 0.3]}
        (planish.folder / "config.json").write_text(json.dumps({"architecture": "other", "pretrained_cfg": settings}))
        image = picture(rng, 20, 200)
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
        check(image, transform(image)[None].numpy(), settings)


@pytest.mark.parametrize(
    "arguments",
    [
        {"act_layer": "silu", "global_pool": "max", "in_chans": 1, "num_classes": 7},
        {"act_layer": "leaky_relu", "global_pool": "avgmax", "drop_rate": 0.5, "num_classes": 0},
        {"act_layer": "gelu"},
    ],
    ids=str,
)
def test_timms_arguments(planish, arguments):
    import timm
    import torch

    torch.manual_seed(0)
    arguments = arguments | {"layers": [1, 2, 1, 1], "channels": [64, 16, 24, 32], "zero_init_last": False}
    timm.models._hub.save_for_hf(
        timm.create_model("resnet18", **arguments), planish.folder, model_args=arguments, safe_serialization=True
    )
    network = timm.create_model(f"local-dir:{planish.folder}", pretrained=True).eval().requires_grad_(False)
    x = torch.randn(1, arguments.get("in_chans", 3), 224, 224)
    (output,) = run_planish(planish, ".", {"data": x.numpy()}).values()
    assert_close({"y": output}, {"y": network(x).numpy()})
