"""The result of `match_tables`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..execution.executor import Executor
from ..execution.fold import add, run_each
from ..execution.parquet_parts import ParquetParts, Part
from ..jobs.describing import describe_columns, describe_input
from ..jobs.result import JobResult, Listing, Summary
from ..jobs.run import Run
from ..tables.encoding.features import Scaled
from ..tables.encoding.points import Encoding
from ..tables.names import listed
from ..tables.values import DAY
from ..transport.exact.solver import PROVED
from ..transport.matching.result import Matching
from .mahalanobis import Whitening
from .matching import Group, Pairing
from .outcomes import REASONS, Outcome
from .pair_lists import PairList
from .sides import SideChoices, Sides, by_columns
from .true_moves import distorted_numbers, plain_scores
from .wording import SOLVED, balance_in_words, line_name, rounded, unmatched_in_words, verdict

_FARTHEST = 10
_FIGURES = "a_row", "b_row", "mass", "distance"


@dataclass(frozen=True, eq=False, repr=False)
class TableMatching(JobResult):
    """Pairs of rows of two tables, how good they are, and how alike they make the tables."""

    job: ClassVar[str] = "match"
    _given: tuple[Any, Any]
    _sides: Sides
    _choices: SideChoices
    _groups: list[Group]
    _outcomes: list[Outcome]
    _alone: dict[str, list[int]]
    """For each group that one table lacks, its rows in each table."""
    _pairing: Pairing
    balance: pa.Table
    """For each `column` or `level`: both tables' means, and their standardised difference, `before` and `after`."""
    _run: Run
    _tallies: list[tuple[int, pa.Table]] = field(default_factory=list)
    """Once the pairs have been read through: their number, and the farthest."""

    def __repr__(self) -> str:
        return f"TableMatching(cost={self.cost:.6g}, lower_bound={self.lower_bound:.6g})"

    @property
    def cost(self) -> float:
        """The mean squared distance between partners, as they are encoded."""
        return float(self._shares @ [each.cost for each in self._matchings])

    @property
    def lower_bound(self) -> float:
        """No matching of this kind costs less."""
        return float(self._shares @ [each.lower_bound for each in self._matchings])

    @property
    def gap(self) -> float | None:
        """The share of `cost` that the best matching might save, as proved. None if it is unknown, after rounds."""
        if any(each.gap is None for each in self._matchings):
            return None
        if any(each.may_lack_pairs for each in self._outcomes):
            return 1.0
        return max(0.0, 1 - self.lower_bound / self.cost) if self.cost else 0.0

    @property
    def unmatched(self) -> dict[str, dict[str, int]]:
        """For the tables "a" and "b", how many rows have no partner, by reason."""
        found = {}
        for side, table in enumerate(self._sides):
            counts = sum((each.unmatched[side] for each in self._outcomes), Counter[str]())
            counts["no_group"] = sum(rows[side] for rows in self._alone.values())
            counts["no_weight"] += table.selection.incomplete
            found["ab"[side]] = {reason: counts[reason] for reason in REASONS if counts[reason]}
        return found

    @property
    def _matchings(self) -> list[Matching]:
        return [each.matching for each in self._outcomes]

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that are no part of the cost, although no argument asked for that, and the reason for each."""
        encoding = self._sides[0].encoding
        return {
            name: reason
            for name, reason in encoding.left_out.items()
            if "named in `" not in reason and name != self._sides[0].weight
        }

    @cached_property
    def pairs(self) -> pa.Table:
        """`a_row` and `b_row`, counted from 0 before `where`; `mass`; `distance`; and any `group` and `id` columns."""
        return pa.concat_tables(self.pair_batches())

    def pair_batches(self) -> Iterator[pa.Table]:
        """`pairs`, some at a time, for more than fit in memory."""
        return (pairs.table(number) for pairs, number in self._pieces)

    def write_parquet(self, file: IO[bytes]) -> None:
        """Write `pairs` to a file that is open for bytes. They are encoded on the job's cluster or threads."""
        parts = ParquetParts.under(self._run.scratch("pairs"))
        parts.join(self._go_through_pairs(parts), file)

    @property
    def _executor(self) -> Executor:
        executor = self._run.executor.or_local()
        is_here = any(each._files.folder.url.startswith("memory://") for each in self._matchings)
        return executor.local() if is_here else executor

    @cached_property
    def _pieces(self) -> list[tuple[PairList, int]]:
        return self._pieces_with(self._choices.ids)

    def _pieces_with(self, columns: Sequence[str]) -> list[tuple[PairList, int]]:
        lists = [
            PairList(matching, group, share, columns).shuffled(self._executor)
            for matching, group, share in zip(self._matchings, self._groups, self._shares, strict=True)
        ]
        return [(pairs, number) for pairs in lists for number in range(len(pairs.bins))]

    @cached_property
    def _true_moves(self) -> dict[str, np.ndarray]:
        """For numbers with gaps or far values: the mass with a value at both ends, its moves and their squares."""
        if not (features := distorted_numbers(self._sides)):
            return {}
        names = [each.name for each in features]
        step, pieces = partial(_summed_moves, features), self._pieces_with(names)
        sums = run_each(self._executor, "following numbers", step, pieces, merge=add, resumable=False)
        return dict(zip(names, sums, strict=True))

    def _go_through_pairs(self, parts: ParquetParts | None) -> list[Part]:
        step = partial(_listed, parts)
        pieces = list(enumerate(self._pieces))
        written, count, farthest = run_each(
            self._executor, "listing pairs", step, pieces, merge=add, resumable=False
        )
        self._tallies[:] = [(count, _farthest(pa.concat_tables(farthest)))]
        return written

    @property
    def _tally(self) -> tuple[int, pa.Table]:
        if not self._tallies:
            self._go_through_pairs(None)
        return self._tallies[0]

    @cached_property
    def _shares(self) -> np.ndarray:
        """Each group's part of all the mass: by its pairs, or else by its mass in A."""
        masses = [
            own.pairs if self._pairing.takes_whole_rows else group.mass
            for group, own in zip(self._groups, self._outcomes, strict=True)
        ]
        return np.array(masses) / np.sum(masses)

    def _figures(self) -> dict[str, Any]:
        sides, groups, matchings, shares = self._sides, self._groups, self._matchings, self._shares
        count, farthest = self._tally
        rounds = max(each.rounds for each in matchings)
        traces = [np.pad(each.trace, (0, rounds - each.rounds), "edge") for each in matchings]
        named = [
            {"name": group.name, "rows": list(each.shape), "cost": each.cost, "lower_bound": each.lower_bound}
            for group, each in zip(groups, matchings, strict=True)
            if group.name is not None
        ]
        kinds = {each.kind for each in matchings}
        moves = (
            shares @ [each.mean_move for each in matchings],
            shares @ [each.typical_move**2 for each in matchings],
        )
        tolerance, gap = self._pairing.tolerance, self.gap
        return {
            "kind": "plan" if "plan" in kinds else min(kinds),
            "cost": self.cost,
            "lower_bound": self.lower_bound,
            "gap": gap,
            "converged": tolerance and gap is not None and gap <= tolerance,
            "rounds": rounds,
            "stopped": max(matchings, key=_doubt).stopped,
            "trace": (shares @ traces).tolist(),
            "columns": _columns(sides[0].encoding, *moves, self._true_moves, self._pairing.whitening),
            "balance": self.balance.to_pylist(),
            "unmatched": self.unmatched,
            "short_of_partners": sum(each.short for each in self._outcomes),
            "by": by_columns(sides[0], self._choices),
            "groups": named
            + [
                {"name": name, "rows": rows, "cost": None, "lower_bound": None}
                for name, rows in self._alone.items()
            ],
            "reference": describe_input(self._given[0], sides[0].selection),
            "current": describe_input(self._given[1], sides[1].selection),
            "encoding": describe_columns(sides[0].encoding),
            "pairs": count,
            "farthest": [
                {key: value if key in _FIGURES else str(value) for key, value in row.items()}
                for row in farthest.to_pylist()
            ],
        }

    def _summarise(self) -> Summary:
        figures = self._figures()
        facts = {
            "Mean squared distance": f"{self.cost:.4g}",
            "Lower bound": f"{self.lower_bound:.4g}. {verdict(figures)}",
        }
        if self.gap is None:
            facts["Rounds"] = f"{figures['rounds']:,} ({figures['stopped']})"
        facts |= unmatched_in_words(figures)
        if words := balance_in_words(figures):
            facts["Largest imbalance"] = words
        if self.left_out:
            facts["Left out"] = f"{listed(list(self.left_out))} (the report says why)"
        return Summary(f"Matched in {figures['pairs']:,} pairs", facts)

    def _listings(self) -> Sequence[Listing]:
        shares = [(each["name"], f"{each['share']:.1%}") for each in self._figures()["columns"]]
        balance = [
            (line_name(each), *(rounded(each[name]) for name in ("before", "after")))
            for each in self.balance.to_pylist()
        ]
        return [
            (("Standardised difference", "Before", "After"), balance),
            (("Column", "Share of the cost"), shares),
            (("Left out", "Why"), list(self.left_out.items())),
        ]


def _doubt(matching: Matching) -> tuple:
    """The group of which least is known speaks for all."""
    stopped = matching.stopped
    return matching.gap is None, stopped not in (SOLVED, PROVED), stopped != SOLVED, matching.rounds


def _listed(
    parts: ParquetParts | None, piece: tuple[int, tuple[PairList, int]]
) -> tuple[list[Part], int, list[pa.Table]]:
    name, (pairs, number) = piece
    table = pairs.table(number)
    return parts.write(str(name), table) if parts else [], len(table), [_farthest(table)]


def _summed_moves(features: Sequence[Scaled], piece: tuple[PairList, int]) -> np.ndarray:
    pairs = piece[0].table(piece[1])
    starts, ends = (
        plain_scores(features, [f"{side}.{each.name}" for each in features], pairs) for side in "ab"
    )
    steps = np.nan_to_num(ends - starts)
    mass = pairs["mass"].to_numpy()
    return np.column_stack([mass @ each for each in (~np.isnan(ends - starts), steps, steps**2)])


def _farthest(pairs: pa.Table) -> pa.Table:
    return pairs.take(
        pc.select_k_unstable(pairs, _FARTHEST, [("distance", "descending"), ("a_row", "ascending")])
    )


def _columns(
    encoding: Encoding,
    means: np.ndarray,
    squares: np.ndarray,
    true_moves: dict[str, np.ndarray],
    whitening: Whitening | None,
) -> list[dict[str, Any]]:
    """Each one's share of the cost, and a number's mean and typical move in its own units, or a time's in days."""
    found = []
    means = means @ whitening.back if whitening else means
    for feature, span in zip(encoding.features, encoding.spans, strict=True):
        mean = typical = None
        if isinstance(feature, Scaled):
            unit = feature.scale / (DAY if feature.kind == "time" else 1)
            mass, total, square = true_moves.get(feature.name, (1, means[span.start], squares[span.start]))
            if mass:
                mean = float(total / mass * unit)
                typical = None if whitening else float(np.sqrt(square / mass) * unit)
        share = float(squares[span].sum() / (squares.sum() or 1))
        found.append({"name": feature.name, "share": share, "mean_move": mean, "typical_move": typical})
    return sorted(found, key=lambda each: -each["share"])
