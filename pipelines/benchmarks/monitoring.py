"""What the monitor finds, how often it cries wolf, and how long it takes."""

import json
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import otdist
from otdist import MonitoredPeriod

from . import lakes
from .commands import cost_of_command
from .lakes import Lake
from .measure import Bench, Figure, Kind, timed, warm
from .processes import watch
from .real_faults import real_lakes

_QUIET = "--false-alarms", "1e-6"
"""So that no alarm ends a command with a code of failure."""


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
            tally.update(
                quiet=bool(period.rows) and not period.learning, false=bool(period.rows) and period.alarm
            )
        elif period.alarm:
            fault, columns = lake.faults[period.start]
            first = period.findings[0]
            tally.update(alarmed=1, named=bool({first.kind, *first.columns[:2]} & {*(columns or [fault])}))
    return tally


def _figures(case: str, tally: Counter, found: float | None, false: float | None) -> Iterator[Figure]:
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


def monitor_real(bench: Bench) -> Iterator[Figure]:
    """Every Parquet file under `periods` in the data's folder; without any, the weather at New York's airports."""
    if not (paths := sorted(bench.data.glob("periods/*.parquet")) if bench.data else []):
        paths = [bench.scratch / "weather.parquet"]
        lakes.new_york("weather.csv")[: bench.sized(2000, None)].to_parquet(paths[0])
    total: Counter = Counter()
    for path in paths:
        tally: Counter = Counter()
        for lake in real_lakes(path, bench.sized(1, 3)):
            rows = pd.concat(own.assign(start=np.datetime64(start)) for start, own in lake.days.items())
            own = _tally(
                lake, otdist.monitor(rows.reset_index(drop=True), time="start", every=lake.every).periods
            )
            tally.update(
                {
                    name: own[name]
                    for name in (("faults", "alarmed", "named") if lake.faults else ("quiet", "false"))
                }
            )
        total.update(tally)
        yield from _figures(path.stem, tally, None, None)
    yield from _figures("all the tables", total, 0.8, 0.04)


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
        usage = watch(
            "monitor", "otdist_pipelines", "monitor", str(folder), "--time", "day", *_QUIET, *cluster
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
    yield Figure(case, "time over pyarrow's read", usage.seconds / reading, Kind.OVERHEAD, at_most=3.1)
    yield Figure(
        case, "one more day, over a day's share of all", one_more / (seconds / days), Kind.OVERHEAD, at_most=2
    )
    yield Figure(case, "driver's peak MB", usage.driver_megabytes, Kind.MEMORY)
    yield Figure(case, "worker's peak MB", usage.worker_megabytes, Kind.MEMORY, at_most=768)


def monitor_history(bench: Bench) -> Iterator[Figure]:
    """What a long history costs on a night with nothing new, and how much room a wide one takes."""
    days = bench.sized(20, 3650)
    _write_days(folder := bench.scratch / "long", days, 200, 6)
    line = "monitor", str(folder), "--time", "day", *_QUIET
    seconds = [
        cost_of_command(bench.scratch / "long-run", *line).cpu_seconds for _ in range(bench.sized(2, 4))
    ]
    case = f"{days:,} days, a file each"
    yield Figure(case, "CPU seconds, first run", seconds[0], Kind.TIME)
    yield Figure(case, "CPU seconds with nothing new", float(np.median(seconds[1:])), Kind.TIME, at_most=4)

    days, rows = bench.sized((3, 500), (365, 5000))
    _write_days(folder := bench.scratch / "wide", days, rows, 50)
    otdist.monitor(folder, time="day", out=bench.scratch / "wide-run")
    size = sum(each.stat().st_size for each in (bench.scratch / "wide-run" / "summaries").iterdir())
    yield Figure(f"{days} days of 50 columns", "MB of history", size / 1e6, Kind.MEMORY, at_most=100)


def _write_days(folder: Path, days: int, rows: int, columns: int) -> None:
    """Measurements, prices, counts, categories and keys, in turn."""
    rng = np.random.default_rng(0)
    kinds = (
        lambda: rng.normal(size=rows),
        lambda: rng.lognormal(3, 1, rows).round(2),
        lambda: rng.poisson(20, rows),
        lambda: pa.array([f"level {k}" for k in range(12)]).take(rng.integers(12, size=rows)),
        lambda: rng.integers(2**40, size=rows),
    )
    for day in range(days):
        (part := folder / f"day={lakes.FIRST_DAY - timedelta(days - day)}").mkdir(parents=True)
        table = pa.table({f"column{k}": kinds[k % len(kinds)]() for k in range(columns)})
        pq.write_table(table, part / "rows.parquet")
