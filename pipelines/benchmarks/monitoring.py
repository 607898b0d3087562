"""What the monitor finds, how often it cries wolf, and how long it takes."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from shutil import rmtree
from typing import Any

import pyarrow.parquet as pq

import otdist
from otdist import MonitoredPeriod

from . import lakes
from .lakes import Lake
from .measure import Bench, Figure, Kind, timed, warm
from .processes import watch

_FALSE_ALARMS = 0.02
"""The command's default."""


def _monitored(lake: Lake, scratch: Path) -> tuple[float, list[MonitoredPeriod]]:
    for day, rows in lake.days.items():
        lakes.write_day(rows, scratch / "lake", day)

    seconds, found = timed(lambda: otdist.monitor(scratch / "lake", time="day", out=scratch / "run"))
    for name in "lake", "run":
        rmtree(scratch / name)
    return seconds, found.periods


def _tally(lake: Lake, periods: list[MonitoredPeriod]) -> Counter:
    tally = Counter(faults=len(lake.faults), drifts=bool(lake.drift))
    for period in periods:
        if period.start in lake.drift:
            tally["drifts found"] |= period.alarm
        elif period.start not in lake.faults:
            tally.update(quiet=not period.learning, false=period.alarm)
        elif period.alarm:
            fault, columns = lake.faults[period.start]
            first = period.findings[0]
            tally.update(
                alarmed=1, named=bool({*first.columns[:1]} & {*columns}) if columns else first.kind == fault
            )
    return tally


def _figures(case: str, tally: Counter, found: float | None, false: float) -> Iterator[Figure]:
    yield Figure(case, "share of faults that alarm", tally["alarmed"] / tally["faults"], Kind.SCORE)
    yield Figure(
        case,
        "the same, with the right column first",
        tally["named"] / tally["faults"],
        Kind.SCORE,
        at_least=found,
    )
    yield Figure(
        case, "share of other days that alarm", tally["false"] / tally["quiet"], Kind.ERROR, at_most=false
    )


def monitor(bench: Bench) -> Iterator[Figure]:
    total: Counter = Counter()
    for seed in range(bench.sized(1, 20)):
        lake = lakes.invented(seed, bench.sized(30, 56), bench.sized(500, 20_000))
        seconds, periods = _monitored(lake, bench.scratch)
        total.update(tally := _tally(lake, periods))
    yield from _figures("invented lakes", total, 0.95, 0.03)
    share = total["drifts found"] / total["drifts"]
    yield Figure(
        "invented lakes", "share of slow drifts found by their fourth day", share, Kind.SCORE, at_least=0.95
    )
    # It pins many libraries, so it is not in the `benchmark` extra.
    if find_spec("evidently") and bench.size != "smoke":
        yield from _beside_evidently(lake, seconds, tally)
    for name, lake in lakes.real() if bench.size != "smoke" else ():
        yield from _figures(name, _tally(lake, _monitored(lake, bench.scratch)[1]), None, 0.1)


def _beside_evidently(lake: Lake, seconds: float, ours: Counter) -> Iterator[Figure]:
    """Each day against the same weekday of the first week, without the columns that it refuses or that always move."""
    from evidently import Report
    from evidently.presets import DataDriftPreset

    frames = [rows.drop(columns=["ride_id", "started", "route"]) for rows in lake.days.values()]

    def drifted(at: int) -> int:
        try:
            snapshot = Report([DataDriftPreset()]).run(frames[at], frames[at % 7])
        except Exception:  # A crash tells of a fault too.
            return len(frames[at].columns)
        return int(snapshot.dict()["metrics"][0]["value"]["count"])

    their_time, counts = timed(
        lambda: dict(zip(list(lake.days)[14:], map(drifted, range(14, len(frames))), strict=True))
    )
    quiet = [count for day, count in counts.items() if day not in lake.faults and day not in lake.drift]
    case = "one invented lake, beside Evidently"
    yield Figure(case, "times faster", their_time / seconds, Kind.LEAD, at_least=20)
    yield Figure(case, "faults that alarm", ours["alarmed"], Kind.SCORE)
    yield Figure(case, "false alarms", ours["false"], Kind.ERROR)
    for rule, least in (
        ("any column", 1),
        ("more columns than on any quiet day", max(quiet) + 1),
        ("half the columns", len(frames[0].columns) / 2),
    ):
        yield Figure(
            case,
            f"Evidently, if {rule} drifts: faults",
            sum(counts[day] >= least for day in lake.faults),
            Kind.CONTEXT,
        )
        yield Figure(
            case,
            f"Evidently, if {rule} drifts: false alarms",
            sum(each >= least for each in quiet),
            Kind.CONTEXT,
        )


def monitor_at_scale(bench: Bench) -> Iterator[Figure]:
    days, rows = bench.sized((3, 5_000), (30, 1_000_000))
    folder = bench.scratch / "lake"

    def add(day: int) -> None:
        lakes.write_day(lakes.rides(day, rows, 0), folder, str(lakes.FIRST_DAY + timedelta(day)))

    def command(out: str) -> tuple[Any, float]:
        """What it used, and the seconds of its stages."""
        cluster = [
            "--workers",
            "2",
            "--memory-limit",
            "768MB",
            "--no-flow",
            "--out",
            str(bench.scratch / out),
        ]
        # So that no alarm ends the command with a code of failure.
        quiet = ["--false-alarms", "1e-6"]
        usage = watch(
            "monitor", "otdist_pipelines", "monitor", str(folder), "--time", "day", *quiet, *cluster
        )
        return usage, sum(json.loads((bench.scratch / out / "result.json").read_bytes())["seconds"].values())

    add(0)
    command("compiled")
    for day in range(1, days):
        add(day)
    reading, _ = warm(lambda: [len(pq.read_table(path)) for path in folder.glob("*/*.parquet")], 1)
    usage, seconds = command("run")
    add(days)
    _, one_more = command("run")
    # New workers must load their libraries and kernels, however little there is to read.
    pq.write_table(pq.read_table(first := min(folder.glob("*/*.parquet")), partitioning=None)[:100], first)
    one_more -= command("run")[1]
    case = f"{days} days of {rows:,} rows"
    yield Figure(case, "seconds, whole command", usage.seconds, Kind.TIME)
    yield Figure(case, "time over pyarrow's read", usage.seconds / reading, Kind.OVERHEAD, at_most=6)
    yield Figure(
        case, "one more day, over a day's share of all", one_more / (seconds / days), Kind.OVERHEAD, at_most=2
    )
    yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY)
    yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)
