"""Pictures as arrays of sRGB bytes, from files, Pillow images or other arrays."""

import hashlib
import io
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import InputError
from ..files.location import Location, PathOrUrl, reading
from ..points.conversion import as_array
from .pixels import srgb_pixels

MAX_PIXELS = 2**26
# Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")
_MOST_BYTES = 8 * MAX_PIXELS


class Picture(NamedTuple):
    pixels: np.ndarray
    """Upright, as sRGB bytes, with transparency if it has any."""
    file: str | None = None
    fingerprint: str | None = None
    """The SHA-256 of the file, if it came from one."""


def read_picture(given: Any, role: str) -> Picture:
    return _read_file(given) if isinstance(given, str | os.PathLike) else Picture(_as_pixels(given, role))


def _read_file(url: PathOrUrl) -> Picture:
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
        _check_pixels(image.height, image.width, str(location))
        return Picture(
            srgb_pixels(image, str(location)), str(Location(os.fspath(url))), hashlib.sha256(data).hexdigest()
        )


def _check_pixels(height: int, width: int, role: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{role} has {height * width:,} pixels, and must have from 1 to {MAX_PIXELS:,}")


def _as_pixels(given: Any, role: str) -> np.ndarray:
    if isinstance(given, Image.Image):
        _check_pixels(given.height, given.width, role)
        return srgb_pixels(given, role)
    array = as_array(given, role)
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{role} must have shape (height, width) or (height, width, 3 or 4), not {array.shape}"
        )
    _check_pixels(array.shape[0], array.shape[1], role)
    brightest = 1 if array.dtype.kind in "fb" else 255
    if not 0 <= array.min() <= array.max() <= brightest:
        raise InputError(f"{role} holds {array.dtype}, so its values must lie from 0 to {brightest}")
    picture = (np.rint(array * 255.0) if brightest == 1 else array).astype(np.uint8)
    return picture if picture.ndim == 3 else np.dstack([picture] * 3)
