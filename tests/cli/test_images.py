"""Pictures as inputs, against Pillow's decoding and resizing."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from support.nets import Net, f32, load_npz

MEAN, STD = f32([0.485, 0.456, 0.406]), f32([0.229, 0.224, 0.225])
SIDE, RESIZED_SIDE = 56, 64
MODES = {"PNG": ["L", "LA", "RGBA", "P", "1"], "JPEG": ["L", "CMYK"], "BMP": ["RGB"], "GIF": ["P"]}


def picture(width=131, height=97):
    """Smooth colours with grain, so that a mirror, a shift or aliasing all show."""
    rng = np.random.default_rng(0)
    colours = Image.fromarray(rng.integers(30, 226, (7, 9, 3), np.uint8)).resize((width, height), Image.BILINEAR)
    return Image.fromarray((np.asarray(colours) + rng.integers(-30, 30, (height, width, 1))).astype(np.uint8))


def levels_by_pillow(image):
    image = ImageOps.exif_transpose(image).convert("RGB")
    size = [RESIZED_SIDE * extent // min(image.size) for extent in image.size]
    left, top = (round((extent - SIDE) / 2) for extent in size)
    return np.asarray(image.resize(size, Image.BILINEAR).crop((left, top, left + SIDE, top + SIDE)))


@pytest.fixture
def echo(planish):
    """A model that returns its picture."""
    net = Net()
    return net.save(planish.folder / "echo.onnx", net.op("Identity", net.input(1, 3, SIDE, SIDE, name="data")))


@pytest.fixture
def check(planish, echo):
    def check(image, kind, seen_as=None, **options):
        path = planish.folder / "picture"
        image.save(path, kind, **options)
        planish("run", echo, "--input", "data=picture", "-o", "out.npz")
        (planes,) = load_npz(planish.folder / "out.npz").values()
        levels = (planes[0].transpose(1, 2, 0) * STD + MEAN) * 255
        with Image.open(path) as saved:
            error = np.abs(levels - levels_by_pillow(seen_as or saved))
        # JPEG decoders may round differently; otherwise only a rare tie falls the other way.
        assert error.max() < (3.5 if kind == "JPEG" else 1.5)
        assert error.mean() < (0.3 if kind == "JPEG" else 0.02)

    return check


@pytest.mark.parametrize("size", [(131, 97), (97, 400), (64, 64), (17, 33), (1, 1)], ids=str)
def test_sizes(check, size):
    check(picture(*size), "PNG")


@pytest.mark.parametrize(("kind", "mode"), [(kind, mode) for kind in MODES for mode in MODES[kind]])
def test_colour_modes(check, kind, mode):
    check(picture().convert(mode), kind)


def test_sixteen_bits(check):
    grey = picture().convert("L")
    check(Image.fromarray(np.asarray(grey).astype(np.uint16) * 256 + 128), "PNG", seen_as=grey)


def test_progressive_jpeg(check):
    check(picture(), "JPEG", progressive=True)


@pytest.mark.parametrize(("kind", "orientation"), [*(("JPEG", code) for code in range(1, 9)), ("PNG", 6)])
def test_exif_orientation(check, kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif.update({ExifTags.Base.Make: "Camera", ExifTags.Base.Orientation: orientation})
    check(picture(), kind, exif=exif)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF"])
def test_truncated_pictures_are_refused(planish, echo, kind):
    path = planish.folder / "half"
    picture().save(path, kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert f"{kind} picture 'half'" in planish.error("run", echo, "--input", "data=half")


@pytest.mark.parametrize("kind", ["WEBP", "TIFF", "PPM"])
def test_other_kinds_get_advice(planish, echo, kind):
    picture().save(planish.folder / "picture", kind)
    assert "save it as JPEG or PNG" in planish.error("run", echo, "--input", "data=picture")


def test_a_picture_for_an_input_of_another_shape(planish):
    net = Net()
    path = net.save(planish.folder / "model.onnx", net.op("Relu", net.input(7, name="data")))
    picture().save(planish.folder / "photo.png")
    assert "f32[7]" in planish.error("run", path, "--input", "data=photo.png")


def test_the_top_five_classes_have_names(planish):
    net = Net()
    scores = np.zeros(1000, np.float32)
    scores[[281, 0, 999, 1, 2]] = [9, 8, 7, 6, 5]
    colour = net.op("ReduceMean", net.input(1, 3, SIDE, SIDE, name="data"), [2, 3], keepdims=0)
    path = net.save(planish.folder / "model.onnx", net.op("Gemm", colour, np.zeros((3, 1000), np.float32), scores))
    picture().save(planish.folder / "photo.jpg")

    top = planish.json("run", path, "--input", "data=photo.jpg")["outputs"][0]["top"]
    assert [(entry["class"], entry["score"]) for entry in top] == [(281, 9), (0, 8), (999, 7), (1, 6), (2, 5)]
    assert top[0]["probability"] == pytest.approx(np.exp(9) / np.exp(scores).sum(), rel=1e-4)
    assert "tabby" in top[0]["label"]
    assert "tabby" in planish("run", path, "--input", "data=photo.jpg").stdout
