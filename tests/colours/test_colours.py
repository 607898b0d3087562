import numpy as np
import pytest

import otdist

rng = np.random.default_rng(0)
SOURCE = rng.normal([90, 120, 150], 20, (60, 80, 3)).clip(0, 255).astype(np.uint8)
PALETTE = rng.normal([170, 100, 70], [10, 25, 15], (50, 50, 3)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "method", ["exact", "sinkhorn", "greenkhorn", "apdagd", "smooth-dual", "smooth-semi-dual", "semi-relaxed"]
)
def test_the_picture_takes_the_palettes_mean_and_keeps_its_shapes(method):
    image = otdist.recolour(SOURCE, PALETTE, colours=64, method=method).image
    np.testing.assert_allclose(image.mean(axis=(0, 1)), PALETTE.mean(axis=(0, 1)), atol=4)
    assert np.corrcoef(image[..., 1].ravel(), SOURCE[..., 1].ravel())[0, 1] > 0.8


def test_a_shifted_palette_shifts_every_pixel():
    found = otdist.recolour(SOURCE, SOURCE + np.uint8(12))
    np.testing.assert_array_equal(found.image, SOURCE + 12)
    assert found.transport.cost == pytest.approx(3 * (12 / 255) ** 2)
    assert found.sparsity > 0.99


def test_dark_goes_to_dark_and_transparent_pixels_have_no_say():
    source = np.array([[[0, 0, 0, 255], [255, 255, 255, 9], [0, 0, 0, 0]]])
    palette = np.array([[[0.8, 0.8, 0.4, 1], [0.2, 0, 0, 1], [0, 1, 0, 0]]])
    assert otdist.recolour(source, palette).image.tolist() == [
        [[51, 0, 0, 255], [204, 204, 102, 9], [51, 0, 0, 0]]
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SOURCE[0, 0], "shape"),
        (SOURCE * 1.0, "from 0 to 1"),
        (np.zeros((2, 2, 4)), "transparent"),
        (SOURCE[:0], "0 pixels"),
    ],
)
def test_bad_pictures(source, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.recolour(source, PALETTE)
