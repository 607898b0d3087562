"""The sinkhorn job's stages, and their order."""

from functools import partial
from typing import Any

from otdist.jobs import Summary
from otdist.table_transport import (
    Sides,
    UnmatchedRows,
    count_segments,
    find_unmatched,
    follow_rows,
    read_sides,
)
from otdist.transport import TransportResult

from ...output.folder import REPORT, OutputFolder
from ...runtime.run import HostedRun
from . import files
from .report import batches_chart, convergence_chart, movement_chart, sinkhorn_report
from .result import cautions, describe, of_leftovers, of_minibatches, of_movement, of_solution, summary_of
from .settings import SinkhornSettings
from .solving import check_sizes, solve, solve_minibatches, solve_segments


def sinkhorn(settings: SinkhornSettings, run: HostedRun) -> Summary:
    stores = [files.POTENTIALS] * (not settings.minibatch) + [files.MATCHES] * bool(settings.matches)
    output = run.output([*stores, *[files.UNMATCHED] * settings.is_relaxed])
    sides = read_sides(
        settings.reference, settings.current, settings.choices, settings.read_options(), run, settings.cost
    )
    check_sizes(sides, settings)
    segments = run.stage(count_segments, sides, settings.by, run.executor) if settings.by else None

    options = settings.solver_options() | {"client": run.client, "device": settings.device}
    if settings.minibatch:
        estimate = run.stage(solve_minibatches, sides, settings, options)
        whole = of_minibatches(estimate)
        charts = {"batches": batches_chart(estimate)}
    else:
        whole, charts = _solve_in_full(sides, settings, options, run, output)
    options["epsilon"] = whole["epsilon"]
    solved = run.stage(solve_segments, segments, settings.divergence, options) if segments else []

    result = describe(settings, sides, whole, solved)
    run.warn(*cautions(result, sides))
    run.stage(write_report, run.record(result), charts, output)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def _solve_in_full(
    sides: Sides, settings: SinkhornSettings, options: dict[str, Any], run: HostedRun, output: OutputFolder
) -> tuple[dict[str, Any], dict[str, str]]:
    """Writes the stores, and returns the figures and the charts."""
    solution = run.stage(solve, sides, settings.divergence, options)
    executor = run.executor
    result = solution.result
    run.stage(files.write_potentials, result, sides, output, executor)
    if settings.matches:
        run.stage(files.write_matches, result, sides, settings.matches, output, executor)
    unmatched = read_moved_share = None
    if settings.is_relaxed:
        run.stage(files.write_unmatched, result, sides, output, executor)
        unmatched = of_leftovers(run.stage(list_leftovers, result, sides, settings, run))
        read_moved_share = partial(files.read_rows, output, files.UNMATCHED, "a_moved_share")
    read_f = partial(files.read_rows, output, files.POTENTIALS, "f")
    movement = run.stage(follow_rows, result, *sides, settings.cost, read_f, executor, read_moved_share)
    charts = {
        "convergence": convergence_chart(result, settings.tolerance),
        "movement": movement_chart(movement),
    }
    return of_solution(solution) | {"movement": of_movement(movement), "unmatched": unmatched}, charts


def list_leftovers(
    result: TransportResult, sides: Sides, settings: SinkhornSettings, run: HostedRun
) -> list[UnmatchedRows]:
    return [
        find_unmatched(side, own.moved_share().source, list(settings.choices.ids), run.executor)
        for side, own in zip(sides, (result, result.transposed()), strict=True)
    ]


def write_report(result: dict[str, Any], charts: dict[str, str], output: OutputFolder) -> None:
    with output.open(REPORT) as file:
        file.write(sinkhorn_report(result, charts))
