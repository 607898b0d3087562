"""A Pillow image as a viewer shows it: upright, in sRGB, at 8 bits a channel."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from ..errors import InputError, InputWarning

_SRGB_GAMMA = 1 / 2.2
_MODES_OF_PROFILES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def srgb_pixels(image: Image.Image, role: str) -> np.ndarray:
    """Bytes (height, width, 3), or (height, width, 4) if the image has transparency."""
    if image.mode in ("I", "F"):
        raise InputError(f"{role} has 32-bit pixels, which have no set range. Save it with 8 or 16 bits")
    tiff_tags = getattr(image, "tag_v2", {})
    image = ImageOps.exif_transpose(image)
    info = image.info
    if image.mode.startswith("I;16"):
        image = _grey_bytes(image, tiff_tags)
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    colours = _through_profile(with_alpha or image, image.mode, info, role)
    if with_alpha is not None:
        colours.putalpha(with_alpha.getchannel("A"))
    return np.asarray(colours)


def _grey_bytes(image: Image.Image, tiff_tags: dict) -> Image.Image:
    """Pillow would clip deep greys rather than scale them, and leaves a TIFF's depth and polarity unapplied."""
    values = np.asarray(image)
    (bits, *_) = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))
    greys = (values >> (bits - 8)).astype(np.uint8)
    if tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        greys = 255 - greys
    if "transparency" in image.info:
        greys = np.dstack([greys, np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)])
    return Image.fromarray(greys)


def _through_profile(image: Image.Image, saved_mode: str, info: dict, role: str) -> Image.Image:
    """In RGB. A picture that says nothing of its colours is taken to be in sRGB already."""
    if (embedded := info.get("icc_profile")) and saved_mode != "LAB":
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
            mode = _MODES_OF_PROFILES[profile.profile.xcolor_space.strip()]
            # Grey pixels can follow a profile for RGB, but a profile for grey would drain coloured ones.
            is_grey = Image.getmodebase(saved_mode) == "L"
            if (mode == "CMYK") == (saved_mode == "CMYK") and (mode != "L" or is_grey):
                srgb = ImageCms.createProfile("sRGB")
                converted = ImageCms.profileToProfile(image.convert(mode), profile, srgb, outputMode="RGB")
                assert converted is not None
                return converted
        except (OSError, KeyError, ImageCms.PyCMSError):
            pass
        message = f"The colour profile of {role} is damaged, or is for other pixels. Like a viewer, otdist ignores it"
        warnings.warn(message, InputWarning, stacklevel=4)
    colours = image.convert("RGB")
    # A PNG may state only its gamma. Most state that of sRGB, rounded.
    gamma = None if "srgb" in info else info.get("gamma")
    if gamma and abs(gamma - _SRGB_GAMMA) > 0.01:
        return colours.point(lambda value: round(255 * (value / 255) ** (_SRGB_GAMMA / gamma)))
    return colours
