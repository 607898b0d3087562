"""The audit job's report."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from otdist import AuditResult
from otdist.fairness.audit import AUDITORS, RELIABLY, AuditTest

from ...report.charts import INK, POPULATION, SAMPLE, chart
from ...report.distributions import panel
from ...report.page import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def audit_report(found: AuditResult, result: dict[str, Any]) -> bytes:
    tests = found.tests
    gaps = {f"Slope of the rates, for the {test.name}": test for test in tests if test.family == "gap"}
    distances = {test.name.split(",")[0].capitalize(): test for test in tests if test.family == "distances"}
    stress = result["stress"]
    return render(
        "audit/report.html",
        result=result,
        headline=found.headline,
        gap_charts=_against_honest(gaps),
        distance_charts=_against_honest(distances),
        panels=[panel(*pair) for pair in found.distributions],
        stress_charts={who: chart(partial(_draw_stress, stress, who), height=2.9) for who in AUDITORS}
        if stress and stress["attacks"]
        else None,
    )


def _against_honest(tests: dict[str, AuditTest]) -> dict[str, str]:
    return {label: chart(partial(_draw_test, label, tests[label]), height=1.9) for label in sorted(tests)}


def _draw_test(label: str, test: AuditTest, axes: "Axes") -> None:
    counts, edges = np.histogram(test.honest, 40)
    axes.stairs(counts, edges, fill=True, color=POPULATION, label=f"{len(test.honest):,} honest samples")
    axes.axvline(test.observed, color=SAMPLE, linewidth=2.5, label="this sample")
    axes.set(xlabel=label, yticks=[])
    axes.spines["left"].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_stress(stress: dict[str, Any], auditor: str, axes: "Axes") -> None:
    from matplotlib import colormaps

    sizes = sorted({attack["size"] for attack in stress["attacks"]})
    for size, colour in zip(sizes, colormaps["viridis"](np.linspace(0.85, 0, len(sizes))), strict=True):
        attacks = [each for each in stress["attacks"] if each["size"] == size]
        hidden, exact, noisy = (
            100 * np.array([each[key] for each in attacks]) for key in ("hidden", auditor, f"noisy_{auditor}")
        )
        axes.plot(hidden, noisy, "o-", color=colour, label=f"{size:,} rows", clip_on=False)
        axes.plot(hidden, exact, "--", color=colour, linewidth=1, clip_on=False)
    axes.axhline(100 * RELIABLY, color=INK, linewidth=0.8, linestyle=":")
    axes.set(xlabel="Parity gap hidden, percentage points", ylabel="Detected, %", ylim=(0, 100))
    axes.set_xlim(left=min(0, 100 * min(attack["hidden"] for attack in stress["attacks"])))
    axes.grid(axis="y")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
