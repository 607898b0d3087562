"""Numbers as summaries and reports show them."""


def figure(value: float) -> str:
    """Three significant digits, or a whole number with separators from a hundred up."""
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.3g}"
