import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin

import otdist
from otdist.colours.pixels import srgb_pixels
from otdist.errors import InputWarning

COLOURS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
GREYS = np.arange(10, 250, 10, dtype=np.uint8).reshape(4, 6)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_BLUE = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


def profile(device, space, connection, tag, content):
    """An ICC profile of version 2 with one tag."""
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(content), 2 << 24, device, space, connection, b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, tag, 144, len(content)) + content


def reopened(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(file)


def shown(image, kind="PNG", **options):
    return srgb_pixels(reopened(image, kind, **options), "source").astype(int)


def encoded(light):
    """The sRGB standard's curve."""
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF")])
def test_colours_follow_their_profile(mode, kind):
    image = Image.fromarray(np.dstack([COLOURS, GREYS]) if mode == "RGBA" else COLOURS)
    image = image.quantize() if mode == "P" else image
    pixels = shown(image, kind, icc_profile=RED_IS_BLUE)
    np.testing.assert_allclose(pixels[..., :3], COLOURS[..., ::-1], atol=1)
    assert pixels[..., 3:].ravel().tolist() == (GREYS.ravel().tolist() if mode == "RGBA" else [])


@pytest.mark.parametrize("greys", [GREYS, GREYS.astype(np.uint16) * 257])
def test_greys_follow_their_profile(greys):
    linear = profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    pixels = shown(Image.fromarray(greys), icc_profile=linear)
    np.testing.assert_allclose(pixels, np.dstack([encoded(GREYS / 255)] * 3), atol=2)


def test_inks_follow_their_profile():
    # On this press, every mixture without black ink prints a grey of lightness 50, which reflects 18.4%.
    ramp = bytes(range(256))
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).flat)
    table = (
        b"mft1"
        + bytes(4)
        + bytes([4, 3, 2, 0])
        + identity
        + 4 * ramp
        + bytes([128, 128, 128, 0, 128, 128] * 8)
        + 3 * ramp
    )
    press = profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", table)
    inks = Image.frombytes("CMYK", (6, 4), np.dstack([255 - COLOURS, 0 * GREYS]).tobytes())
    np.testing.assert_allclose(shown(inks, "TIFF", icc_profile=press), encoded(0.184), atol=2)
    np.testing.assert_array_equal(shown(inks, "TIFF"), COLOURS)
    np.testing.assert_allclose(shown(inks, "JPEG", quality=100, subsampling=0), COLOURS, atol=4)


@pytest.mark.parametrize(
    "embedded", [SRGB[:150], profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))]
)
def test_a_profile_that_cannot_apply_is_ignored_with_a_warning(embedded):
    with pytest.warns(InputWarning, match="colour profile of source"):
        np.testing.assert_array_equal(shown(Image.fromarray(COLOURS), icc_profile=embedded), COLOURS)


@pytest.mark.parametrize(("gamma", "power"), [(45455, 1), (100000, 1 / 2.2)])
def test_a_png_may_state_only_its_gamma(gamma, power):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    pixels = shown(Image.fromarray(COLOURS), pnginfo=chunks)
    np.testing.assert_allclose(pixels, 255 * (COLOURS / 255) ** power, atol=0.5)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(
    ("orientation", "stored"), [(2, np.fliplr(GREYS)), (6, np.rot90(GREYS)), (8, np.rot90(GREYS, -1))]
)
def test_a_picture_is_turned_upright_once(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if kind == "JPEG" else {"lossless": True}
    pixels = shown(Image.fromarray(stored.copy()), kind, exif=exif, **options)
    np.testing.assert_allclose(pixels[..., 0], GREYS, atol=2)


def test_deep_greys_keep_their_transparency_and_polarity():
    deep = GREYS.astype(np.uint16) * 257
    pixels = shown(Image.fromarray(deep), transparency=int(deep[1, 2]))
    np.testing.assert_array_equal(pixels, np.dstack([GREYS] * 3 + [255 * (deep != deep[1, 2])]))
    white_is_zero = reopened(Image.fromarray(deep), "TIFF", tiffinfo={262: 0})
    np.testing.assert_array_equal(srgb_pixels(white_is_zero, "source")[..., 0], 255 - GREYS)


@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_the_function_reads_a_pillow_image_by_its_colours(mode):
    image = Image.fromarray(COLOURS)
    image = image.quantize() if mode == "P" else image.convert(mode)
    np.testing.assert_array_equal(otdist.recolour(COLOURS, image).image, COLOURS)
