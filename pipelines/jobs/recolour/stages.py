"""The recolour command: call `recolour`, and write its picture."""

import base64
import io
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

import otdist
from otdist.jobs import Summary

from ...output.folder import OutputFolder
from ...report.page import render
from ...runtime.run import HostedRun
from .settings import RecolourSettings

PICTURE = "recoloured.png"
_SHOWN_SIDE = 640


def recolour(settings: RecolourSettings, run: HostedRun) -> Summary:
    folder = run.output([PICTURE])
    result = otdist.recolour(settings.source, settings.palette, **settings.arguments(otdist.recolour))
    run.stage(write_picture, result, folder)
    return run.finish(result, partial(_report, result), {"Picture": PICTURE})


def write_picture(result: otdist.Recoloured, folder: OutputFolder) -> None:
    with folder.open(PICTURE) as file:
        file.write(_png(result.image))


def _report(found: otdist.Recoloured, result: dict[str, Any]) -> bytes:
    shown = {role: each.pixels for role, each in found.inputs.items()} | {"recoloured": found.image}
    images = {role: base64.b64encode(_png(pixels, _SHOWN_SIDE)).decode() for role, pixels in shown.items()}
    return render("recolour/report.html", result=result, images=images)


def _png(pixels: np.ndarray, longest_side: int | None = None) -> bytes:
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    if longest_side:
        image.thumbnail((longest_side, longest_side))
    image.save(file, "PNG")
    return file.getvalue()
