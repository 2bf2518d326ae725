"""Pictures are prepared as a model's own files say.

Pillow resizes to the sizes that transformers and timm choose. tests/models/test_image_processors.py asks those two.
"""

import json

import numpy as np
import pytest
from PIL import Image

from support.nets import Net, f32, load_npz

HALVES = ([0.5] * 3, [0.5] * 3)
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CLIP = ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711])
PLAIN = ([0] * 3, [1] * 3)
PICTURE = Image.fromarray(np.random.default_rng(0).integers(60, 196, (97, 131, 3), np.uint8))


def processor(name, **settings):
    return {"preprocessor_config.json": {"image_processor_type": f"{name}ImageProcessor"} | settings}


def timm(**settings):
    return {"config.json": {"architecture": "vit_tiny", "pretrained_cfg": {"input_size": [3, 32, 32]} | settings}}


@pytest.fixture
def folder(planish):
    """Writes a model that returns its picture, and these files around it."""

    def write(files, shape=("n", "c", "h", "w"), place="model.onnx"):
        (planish.folder / place).parent.mkdir(exist_ok=True)
        net = Net(n=1, c=3, h=8, w=8)
        net.save(planish.folder / place, net.op("Identity", net.input(*shape, name="x")))
        for name, contents in files.items():
            (planish.folder / name).write_text(json.dumps(contents))
        PICTURE.save(planish.folder / "picture.png")

    return write


def levels_from(planish, model, colours):
    planish("run", model, "--input", "x=picture.png", "-o", "out.npz")
    (planes,) = load_npz(planish.folder / "out.npz").values()
    return (planes[0].transpose(1, 2, 0) * f32(colours[1]) + f32(colours[0])) * 255


def assert_same_picture(levels, expected):
    assert levels.shape == np.shape(expected)
    assert np.abs(levels - expected).max() < 1.5
    assert np.abs(levels - expected).mean() < 0.02


# Sizes are a width and a height, and boxes are left, top, right and bottom, as Pillow has them.
@pytest.mark.parametrize(
    ("files", "size", "resample", "box", "colours"),
    [
        (processor("ViT"), (224, 224), Image.BILINEAR, None, HALVES),
        (processor("ViT", size=[90, 40], resample=1, do_normalize=False), (40, 90), Image.LANCZOS, None, PLAIN),
        (processor("ViT", do_resize=False, crop_pct=0.5), (131, 97), Image.BILINEAR, None, HALVES),
        (processor("CLIP", size=100, crop_size=96), (135, 100), Image.BICUBIC, (19, 2, 115, 98), CLIP),
        (processor("Bit", size=100, crop_size=[103, 96]), (135, 100), Image.BICUBIC, (19, -1, 115, 102), CLIP),
        (processor("ConvNext", size=224), (345, 256), Image.BICUBIC, (60, 16, 284, 240), HALVES),
        (processor("ConvNext"), (384, 384), Image.BICUBIC, None, HALVES),
        (processor("Detr", size=200, max_size=250), (250, 185), Image.BILINEAR, None, IMAGENET),
        (processor("Yolos", size=200), (256, 192), Image.BILINEAR, None, IMAGENET),
        (processor("RTDetr", size={"max_height": 150, "max_width": 150}), (150, 111), Image.BILINEAR, None, PLAIN),
        (
            processor("DPT", size=140, keep_aspect_ratio=True, ensure_multiple_of=14),
            *((140, 98), Image.BICUBIC, None, HALVES),
        ),
        (
            {"preprocessor_config.json": {"size": 120}, "config.json": {"model_type": "swin"}},
            *((120, 120), Image.BILINEAR, None, HALVES),
        ),
        (timm(), (48, 36), Image.BICUBIC, (8, 2, 40, 34), IMAGENET),
        (timm(crop_mode="squash", interpolation="box", crop_pct=1), (32, 32), Image.BOX, None, IMAGENET),
        (timm(crop_mode="border", mean=PLAIN[0], std=PLAIN[1]), (36, 27), Image.BICUBIC, (2, -2, 34, 30), PLAIN),
    ],
)
def test_settings_are_followed(planish, folder, files, size, resample, box, colours):
    folder(files)
    assert_same_picture(levels_from(planish, ".", colours), PICTURE.resize(size, resample).crop(box))


def test_a_library_remembers_the_settings_above_its_file(planish, folder):
    folder(processor("MobileViT", size=97, crop_size=97), (1, 3, 97, 97), "onnx/quantized.onnx")
    planish("compile", "onnx/quantized.onnx", "-o", "model.so")
    (planish.folder / "preprocessor_config.json").unlink()
    assert_same_picture(levels_from(planish, "model.so", PLAIN), np.asarray(PICTURE)[:, 17:114, ::-1])


def test_transparent_pixels_show_white_where_the_processor_converts_them(planish, folder):
    folder(processor("Blip", do_resize=False))
    rgba = PICTURE.copy()
    rgba.putalpha(PICTURE.getchannel("G"))
    rgba.save(planish.folder / "picture.png")
    expected = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    assert_same_picture(levels_from(planish, ".", CLIP), expected)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (processor("ViT", do_sharpen=True), "do_sharpen"),
        (processor("ViT", resample=9), "resample"),
        (processor("ViT", size={"width": 8}), "size.height"),
        (processor("ViT", image_std=[1, 0, 1]), "image_std"),
        (processor("Donut"), "DonutImageProcessor"),
        (processor("ViT", size=9), "f32[1,3,9,9]"),
        (timm(crop_mode="random"), "pretrained_cfg.crop_mode"),
        (timm(sharpen=1), "pretrained_cfg.sharpen"),
        ({"preprocessor_config.json": []}, "JSON object"),
    ],
)
def test_what_cannot_be_followed_is_refused_only_for_a_picture(planish, folder, files, named):
    folder(files, (1, 3, 8, 8))
    planish("compile", ".", "-o", "model.so")
    assert named in planish.error("run", "model.so", "--input", "x=picture.png")
    assert named in planish.error("compile", ".", "-o", "a.so", "--precision", "bf16", "--calibrate", "picture.png")
    np.save(planish.folder / "x.npy", np.ones((1, 3, 8, 8), "f"))
    planish("run", "model.so", "--input", "x=x.npy")


@pytest.mark.parametrize(
    "config",
    [
        {"id2label": {"2": "blue", "0": "red", "1": "green"}},
        timm()["config.json"] | {"label_names": ["red", "n01", "blue"], "label_descriptions": {"n01": "green"}},
    ],
)
def test_classes_have_the_models_names(planish, config):
    net = Net()
    net.save(planish.folder / "model.onnx", net.op("ReduceMean", net.input(1, 3, 8, 8, name="x"), [2, 3], keepdims=0))
    (planish.folder / "config.json").write_text(json.dumps(config))
    Image.new("RGB", (9, 9), (128, 255, 0)).save(planish.folder / "picture.png")
    top = planish.json("run", "model.onnx", "--input", "x=picture.png")["outputs"][0]["top"]
    assert [entry["label"] for entry in top] == ["green", "red", "blue"]
