"""What a report shows beside an alarm: whole rows, and the column's distribution before and after."""

import json
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...execution.executor import Executor
from ...execution.fold import run_each
from ...tables.names import simplified
from ...tables.selection.rows import Selection
from ...tables.sketch.columns import TIMES, WORDS, ColumnSketch
from ...tables.sketch.table import TableSketch
from ...tables.values import spelt
from ..findings.examples import Clue, Examples, clue_for, find_examples
from ..findings.finding import Finding
from ..findings.statistics import QUARTERS, levels_of, quarters_of
from .history import History
from .parts import OpenPart, Part, Watch
from .tabulating import sketches_of
from .timeline import Timeline
from .updating import Updated

EXAMPLES = "examples.parquet"
_ROWS = 20
_ILLUSTRATED_ALARMS = 30
_ILLUSTRATED_FINDINGS = 3
_BARS = 8
_THINNEST_BAR = 0.1

Bar = tuple[str, float, float]
"""Some values, and their share of the rows before and after."""


class Evidence(NamedTuple):
    rows: list[tuple[str, pa.Table]]
    """By the part that has them. Each table's last column is `ROW`."""
    bars: list[Bar]


def find_rows(
    updated: Updated, timeline: Timeline, ids: Sequence[str], history: History, executor: Executor
) -> dict[tuple[int, int], Evidence]:
    """For the latest alarms' first findings, by the places of the period and the finding. It is kept for later runs."""
    periods = timeline.periods
    keys = {}
    for at in [at for at, each in enumerate(periods) if each.verdict.alarm and each.rows][
        -_ILLUSTRATED_ALARMS:
    ]:
        pieces = [(each.number, each.state) for each in periods[at].pieces]
        for rank, finding in enumerate(periods[at].verdict.findings[:_ILLUSTRATED_FINDINGS]):
            keys[at, rank] = xxhash.xxh3_128_hexdigest(
                ascii((pieces, finding.statistic, finding.sentence, ids)).encode()
            )
    stored = history.read_table(EXAMPLES)
    known = {row["key"]: _unpacked(row) for row in stored.to_pylist()} if stored else {}
    if lacking := [place for place, key in keys.items() if key not in known]:
        known |= zip(
            map(keys.__getitem__, lacking),
            _gathered(updated, timeline, lacking, ids, history, executor),
            strict=True,
        )
    if lacking or known.keys() != set(keys.values()):
        rows = [_packed(key, known[key]) for key in keys.values()]
        schema = pa.schema(
            {
                "key": pa.string(),
                "parts": pa.list_(pa.string()),
                "rows": pa.list_(pa.binary()),
                "bars": pa.string(),
            }
        )
        history.write_table(EXAMPLES, [pa.Table.from_pylist(rows, schema)], write_statistics=False)
    return {place: known[key] for place, key in keys.items()}


def _packed(key: str, evidence: Evidence) -> dict:
    streams = []
    for _, rows in evidence.rows:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
            writer.write_table(rows)
        streams.append(sink.getvalue().to_pybytes())
    return {
        "key": key,
        "parts": [name for name, _ in evidence.rows],
        "rows": streams,
        "bars": json.dumps(evidence.bars),
    }


def _unpacked(row: dict) -> Evidence:
    tables = (pa.ipc.open_stream(each).read_all() for each in row["rows"])
    return Evidence(list(zip(row["parts"], tables, strict=True)), list(map(tuple, json.loads(row["bars"]))))


def _gathered(
    updated: Updated,
    timeline: Timeline,
    places: Sequence[tuple[int, int]],
    ids: Sequence[str],
    history: History,
    executor: Executor,
) -> list[Evidence]:
    periods = timeline.periods
    needed = sorted({each for at, _ in places for each in (at, *periods[at].verdict.like)})
    sketches = dict(zip(needed, sketches_of(history, [periods[at].pieces for at in needed]), strict=True))
    searches: dict[str, list[tuple[int, int, Clue]]] = {}
    bars = []
    for number, (at, rank) in enumerate(places):
        finding = periods[at].verdict.findings[rank]
        bars.append(
            _bars(
                finding,
                reduce(add, map(sketches.__getitem__, periods[at].verdict.like), TableSketch()),
                sketches[at],
            )
        )
        if clue := clue_for(finding, sketches[at]):
            for key in {
                each.part
                for each in periods[at].pieces
                if each.state == "live" and updated.parts[each.part].inputs
            }:
                searches.setdefault(key, []).append((number, periods[at].number, clue))
    work = [
        (updated.parts[key], own)
        for key, own in sorted(searches.items(), key=lambda each: updated.parts[each[0]].name)
    ]
    search = partial(_search, updated.watch, ids)
    if len(work) < executor.threads:
        results = [search(each, executor) for each in work]
    else:
        results = run_each(executor, "finding rows", search, work, resumable=False)
    found: list[list[tuple[str, Examples]]] = [[] for _ in places]
    for (part, own), examples in zip(work, results, strict=True):
        for (number, *_), each in zip(own, examples, strict=True):
            found[number].append((part.name, each))
    return list(map(Evidence, map(_strongest, found), bars))


def _search(
    watch: Watch,
    ids: Sequence[str],
    work: tuple[Part, list[tuple[int, int, Clue]]],
    executor: Executor | None = None,
) -> list[Examples]:
    part, wanted = work
    opened = OpenPart.of(watch, part, executor or Executor(), also=ids)
    assert opened is not None
    named = [name for name in opened.table.names if simplified(name) in map(simplified, ids)]
    _, periods, clues = zip(*wanted, strict=True)
    clues = tuple(each._replace(rule=opened.rules.get(each.statistic.level)) for each in clues)
    also = [*opened.selecting_names, *(name for each in opened.rules.values() for name in each.names)]
    shown = list(dict.fromkeys([*named, *opened.sketcher.names]))
    within = partial(_within, opened, periods)
    return find_examples(
        Selection.whole(opened.table),
        opened.sketcher,
        clues,
        _ROWS,
        shown,
        executor or Executor(),
        within,
        also,
    )


def _within(part: OpenPart, numbers: Sequence[int], batch: pa.RecordBatch) -> list[np.ndarray]:
    periods, kept = part.periods(batch)
    return [kept & (periods == number) for number in numbers]


def _strongest(parts: list[tuple[str, Examples]]) -> list[tuple[str, pa.Table]]:
    owners = np.repeat(np.arange(len(parts)), [len(each.pulls) for _, each in parts])
    chosen = owners[
        np.argsort(-np.concatenate([[], *(each.pulls for _, each in parts)]), kind="stable")[:_ROWS]
    ].tolist()
    return [(parts[at][0], parts[at][1].rows[: chosen.count(at)]) for at in dict.fromkeys(chosen)]


def _bars(finding: Finding, *sketches: TableSketch) -> list[Bar]:
    name, measure = finding.statistic.column, finding.statistic.measure
    facet = finding.statistic.level if measure in ("mean", "size", "spread") else ""
    keys = [
        key
        for key, own in sketches[0].columns.items()
        if key.name == name and key.facet == facet and own.present
    ]
    if finding.statistic.other or not keys:
        return []
    columns = [each.columns.get(keys[0], ColumnSketch()) for each in sketches]
    filled = [each for each in columns if each.present]
    counts: dict[str, Sequence[float]]
    if measure == "hours" and all(len(each.tallies) for each in columns):
        counts = dict(
            zip(
                QUARTERS,
                np.array([quarters_of(each) for each in columns]).T,
                strict=True,
            )
        )
    elif all(map(levels_of, filled)):
        levels = [levels_of(each) or {} for each in columns]
        counts = {
            level: [each.get(level, 0) for each in levels] for level in sorted({*levels[0], *levels[1]})
        }
        changes = {
            level: abs(old / sketches[0].rows - new / sketches[1].rows)
            for level, (old, new) in counts.items()
        }
        counts = {
            level or "(blank)": counts[level]
            for level in sorted(counts, key=lambda level: -changes[level])[:_BARS]
        }
    elif all(each.numbers.finite for each in filled):
        counts = _ranges(columns, keys[0].content)
    else:
        return []
    counts["(missing)"] = [sketch.rows - own.present for sketch, own in zip(sketches, columns, strict=True)]
    return [
        (label, float(old / sketches[0].rows), float(new / sketches[1].rows))
        for label, (old, new) in counts.items()
        if old or new
    ]


def _ranges(columns: Sequence[ColumnSketch], content: str) -> dict[str, Sequence[float]]:
    """Rows between round numbers, which lie near the quartiles of each side."""
    lows = [each.numbers.edges[0] if each.numbers.finite else np.empty(0) for each in columns]
    marks = [
        value
        for own, each in zip(lows, columns, strict=True)
        if len(own)
        for value in own[
            each.numbers.counts.cumsum().searchsorted(
                np.array([0.05, 0.35, 0.65, 0.95]) * each.numbers.finite
            )
        ].tolist()
    ]
    digits = 2 + int(np.log10(max(1, max(map(abs, marks)) / (max(marks) - min(marks) or np.inf))))
    edges: list[float] = []
    for edge in sorted({float(f"{each:.{digits}g}") for each in marks}):
        # Two sides that are alike have their marks close together, which would make slivers.
        shares = (
            each.numbers.counts[(own >= edges[-1]) & (own < edge)].sum() / max(1, each.numbers.finite)
            for own, each in zip(lows, columns, strict=True)
        )
        if not edges or max(shares) >= _THINNEST_BAR:
            edges.append(edge)
    names = [spelt(each, "time" if content == TIMES else "number") for each in edges]
    unit = " characters" * (content == WORDS)
    labels = [
        f"under {names[0]}{unit}",
        *(f"{a} to {b}{unit}" for a, b in pairwise(names)),
        f"{names[-1]}{unit} or more",
    ]
    counts = [
        np.bincount(np.searchsorted(edges, own, "right"), each.numbers.counts, len(labels))
        for own, each in zip(lows, columns, strict=True)
    ]
    return dict(zip(labels, np.array(counts).T, strict=True))
