"""The audit command: call `audit`, and write its report."""

from dataclasses import replace
from functools import partial

import otdist
from otdist.jobs import Summary

from ...runtime.flags import with_flags
from ...runtime.run import HostedRun
from .report import audit_report
from .settings import AuditSettings


def audit(settings: AuditSettings, run: HostedRun) -> Summary:
    run.output([])
    found = otdist.audit(settings.sample, settings.population, **settings.arguments(otdist.audit))
    found = replace(
        found, evidence=tuple(with_flags(line, AuditSettings.model_fields) for line in found.evidence)
    )
    summary = run.finish(found, partial(audit_report, found))
    if settings.fail_on_detection and found.verdict == "detected":
        return replace(summary, finding=found.headline.replace("Rigging", "Rigging was"))
    return summary
