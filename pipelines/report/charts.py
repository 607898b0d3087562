"""Matplotlib charts as images that a page can embed."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The same colours as in templates/style.css.
INK = "#1d2733"
POPULATION = "#8b99a8"
SAMPLE = "#c2410c"
OTHER = "#2563a8"

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "otdist",
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": POPULATION,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6eaef",
    "legend.frameon": False,
}


def chart(draw: Callable[["Axes"], None], height: float) -> str:
    """A data URL for what `draw` puts on one pair of axes, as wide as the page and `height` inches high."""
    from matplotlib import style
    from matplotlib.figure import Figure

    image = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The text stays text, which the browser draws in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(9, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", image.getvalue().decode())
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
