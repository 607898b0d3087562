"""Give one picture the colours of another."""

import base64
from typing import Annotated

from otdist.errors import InputError
from otdist.files import Location
from otdist.jobs import Summary

from ...output.folder import REPORT
from ...report.page import figure, render
from ...runtime.run import HostedRun, Job
from ...settings import JobSettings, Url, option

PICTURE = "recoloured.png"
SOLVER = "Solver"
_SHOWN_SIDE = 640


class RecolourSettings(JobSettings):
    source: Annotated[Url, option("SOURCE", "The picture to recolour.", positional=True)]
    palette: Annotated[Url, option("PALETTE", "The picture whose colours it takes.", positional=True)]
    out: Annotated[Url, option("DIR", "The output folder: a path or an fsspec URL.")] = "recolour-run"
    colours: Annotated[int, option("N", "What each picture is reduced to for the solver.", ge=1, le=256)] = (
        256
    )
    method: Annotated[
        str,
        option(
            "NAME",
            "exact, sinkhorn, greenkhorn, apdagd, smooth-dual, smooth-semi-dual or semi-relaxed.",
            SOLVER,
        ),
    ] = "exact"
    regulariser: Annotated[str | None, option("NAME", "For a method that has a choice of them.", SOLVER)] = (
        None
    )
    epsilon: Annotated[
        float | None, option("X", "Its strength; by default the method's own.", SOLVER, gt=0)
    ] = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source, self.palette


def _stages(settings: RecolourSettings, run: HostedRun) -> Summary:
    # Loaded late, so that help and a mistyped option do not wait for numba and SciPy.
    from otdist.colours import recolour

    from ...output.pictures import png, read_picture

    if settings.scheduler or settings.workers:
        raise InputError("recolour solves one small problem, so leave out --scheduler and --workers")
    output = run.output([PICTURE, REPORT])
    pictures = {role: run.stage(read_picture, getattr(settings, role)) for role in ("source", "palette")}
    options = settings.model_dump(include={"colours", "method", "regulariser", "epsilon"}, exclude_none=True)
    found = run.stage(recolour, pictures["source"].pixels, pictures["palette"].pixels, **options)
    result = run.record(
        {
            **{
                name: getattr(found.transport, name)
                for name in ("cost", "epsilon", "converged", "marginal_error")
            },
            "sparsity": found.sparsity,
            "input": {
                role: {"picture": str(Location(getattr(settings, role))), "fingerprint": each.fingerprint}
                for role, each in pictures.items()
            },
        }
    )
    shown = {role: each.pixels for role, each in pictures.items()} | {"recoloured": found.image}
    images = {role: base64.b64encode(png(pixels, _SHOWN_SIDE)).decode() for role, pixels in shown.items()}
    for name, data in (
        (PICTURE, png(found.image)),
        (REPORT, render("recolour/report.html", result=result, images=images)),
    ):
        with output.open(name) as file:
            file.write(data)
    run.stage(output.publish, result)
    facts = {
        "Cost": figure(result["cost"]),
        "Plan": f"{found.sparsity:.1%} zeros",
        "Report": output.show(REPORT),
    }
    return Summary(f"Wrote {output.show(PICTURE)}", facts, run.warnings)


JOB = Job("recolour", RecolourSettings, _stages)
