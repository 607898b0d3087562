"""How the commands present themselves: their order and purposes, and an example of each."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from otdist.errors import InputError

_TABLES = "demo-run/invented"
_LOANS = f"{_TABLES}/loans.parquet"
_PATIENTS = f"{_TABLES}/treated.parquet {_TABLES}/controls.parquet"
_DECISIONS = "--sensitive region --outcome approved"

PURPOSES = {
    "Watch tables": {
        "monitor": f"{_TABLES}/rides --time day --id ride_id --out runs/watch",
        "accept": "runs/watch 2025-03-24",
        "overview": "deploy/schedules.yaml --out overview.html",
        "distance": f"{_PATIENTS} --out runs/drift",
    },
    "Transport and match": {
        "match": f"{_PATIENTS} --one-to-one --id patient_id --out runs/pairs",
        "sinkhorn": f"{_PATIENTS} --matches 3 --out runs/plan",
        "cluster": f"{_LOANS} --clusters 5 --out runs/clusters",
        "neighbours": "articles.csv --text body --vectors glove.txt --out runs/neighbours",
        "recolour": "photo.jpg palette.jpg --out runs/recoloured",
    },
    "Audit samples": {
        "sample": f"{_LOANS} {_DECISIONS} --size 1000 --draw unspread --out runs/rigged",
        "audit": f"runs/rigged/sample.csv --population {_LOANS} {_DECISIONS} --out runs/audit",
        "fingerprint": f"{_LOANS} --out runs/committed",
        "verify": f"{_LOANS} --sample sample.csv --seed 5f0c9e2ab1d4773e --size 1000 --out runs/verified",
        "repair": f"{_LOANS} {_DECISIONS} --out runs/repaired",
    },
    "Set up and run": {
        "demo": "--out demo-run --overwrite",
        "ingest": f"{_TABLES}/rides --out runs/rides.zarr",
        "serve": "deploy/schedules.yaml --check",
        "compile": "",
    },
    "Measure otdist": {
        "benchmark": "--suites sliced --size smoke",
        "reproduce": "--experiments synthetic --runs 5",
    },
}
"""For each purpose, its commands, each with the arguments of an example."""

EXAMPLES = {
    name: f"otdist {name} {arguments}".strip()
    for commands in PURPOSES.values()
    for name, arguments in commands.items()
}


class PlainFlags:
    """Typer would show <bool> beside an option that takes no value."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for each in parameters:
            if getattr(each, "is_flag", False):
                each.metavar = ""
        return parameters


class Command(PlainFlags, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option that holds one value, since Typer would silently keep the last."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for parameter, times in Counter(given).items():
            if times > 1 and not parameter.multiple:
                names = " or ".join([*parameter.opts, *parameter.secondary_opts])
                raise InputError(f"{names} is given {times} times, but can be given only once")
        return rest

    def format_help(self, ctx: Any, formatter: Any) -> None:
        super().format_help(ctx, formatter)
        # Typer's epilog would break the line, which could then not be pasted.
        print(f"Example: {EXAMPLES[str(self.name)]}")
