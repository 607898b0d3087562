"""Read and write pictures."""

import hashlib
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from otdist.colours import MAX_PIXELS, check_pixels, srgb_pixels
from otdist.errors import InputError
from otdist.files import Location, reading

# Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
_MOST_BYTES = 8 * MAX_PIXELS


class Picture(NamedTuple):
    pixels: np.ndarray
    """Upright, as sRGB bytes, with transparency if it has any."""
    fingerprint: str


def read_picture(url: str) -> Picture:
    location = Location.of(url)
    with reading(location, IsADirectoryError):
        if (location.fs.size(location.path) or 0) > _MOST_BYTES:
            raise InputError(f"{location} is over {_MOST_BYTES // 2**20} MiB, the limit for a picture")
        data = location.fs.cat_file(location.path)
    damage = OSError, SyntaxError, ValueError, Image.DecompressionBombError
    with reading(location, *damage), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        except UnidentifiedImageError:
            raise InputError(f"{location} is not a picture in one of {', '.join(_FORMATS)}") from None
        check_pixels(image.height, image.width, str(location))
        return Picture(srgb_pixels(image, str(location)), hashlib.sha256(data).hexdigest())


def png(pixels: np.ndarray, longest_side: int | None = None) -> bytes:
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    image.save(file, "PNG")
    return file.getvalue()
