"""Read and write pictures."""

import hashlib
import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from otdist.applications import MAX_PIXELS, check_pixels
from otdist.errors import InputError
from otdist.files import Location, reading

# Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
_MOST_BYTES = 8 * MAX_PIXELS


class Picture(NamedTuple):
    pixels: np.ndarray
    """Upright, as RGB or RGBA bytes."""
    fingerprint: str


def read_picture(url: str) -> Picture:
    location = Location.of(url)
    with reading(location, IsADirectoryError):
        if (location.fs.size(location.path) or 0) > _MOST_BYTES:
            raise InputError(f"{location} is over {_MOST_BYTES // 2**20} MiB, the limit for a picture")
        data = location.fs.cat_file(location.path)
    damage = OSError, SyntaxError, ValueError, Image.DecompressionBombError
    with reading(location, *damage), warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        except UnidentifiedImageError:
            raise InputError(f"{location} is not a picture in one of {', '.join(_FORMATS)}") from None
        check_pixels(image.height, image.width, str(location))
        return Picture(_pixels(ImageOps.exif_transpose(image), location), hashlib.sha256(data).hexdigest())


def _pixels(image: Image.Image, location: Location) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise InputError(f"{location} has 32-bit pixels, which have no set range. Save it with 8 or 16 bits")
    # Pillow would clip these rather than scale them.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def png(pixels: np.ndarray, longest_side: int | None = None) -> bytes:
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    image.save(file, "PNG")
    return file.getvalue()
