"""The result of `repair`: its rows, its figures, its warnings and its summary."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from textwrap import shorten
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...execution.parquet_parts import ParquetParts
from ...files.location import PathOrUrl
from ...jobs.describing import describe_input
from ...jobs.result import JobResult, Listing, Summary
from ...jobs.run import Run
from ...rows.source import Source
from ...tables.names import listed
from ...tables.selection.rows import Selection
from .classifier import most_telling
from .domains import Domain
from .fitted import FittedRepair
from .fitting import Fit
from .measuring import Measured
from .repairer import Repairer
from .writing import repaired_batches, write_repaired

_TELLING_AUC = 0.55
_STANDARD_ERRORS = 3
_MOST_RULES_LISTED = 1000
_OVERFITTED = 0.45


@dataclass(frozen=True, eq=False, repr=False)
class TableRepair(JobResult):
    """A repaired table, whose numbers are not what was observed, and the repair that made it."""

    job: ClassVar[str] = "repair"
    fitted: FittedRepair
    """The repair itself, without the rows."""
    _described: dict[str, Any]
    _selection: Selection
    _repairer: Repairer
    _values: Source
    _run: Run

    def __repr__(self) -> str:
        return f"TableRepair({headline(self._described)}; {self._selection.rows:,} rows, altered and labelled so)"

    @cached_property
    def rows(self) -> pa.Table:
        """The repaired rows in their order, with an `otdist_notice`. After `where`, `otdist_row` numbers them."""
        return pa.concat_tables(self.row_batches())

    def row_batches(self) -> Iterator[pa.Table]:
        """`rows`, some at a time, for more than fit in memory."""
        yield from repaired_batches(self._selection, self._repairer, self._values)

    def write_parquet(self, file: IO[bytes]) -> None:
        """Write `rows` to a file that is open for bytes. They are encoded on the job's cluster or threads."""
        parts = ParquetParts.under(self._run.scratch("rows"))
        parts.join(
            write_repaired(self._selection, self._repairer, self._values, parts, self._run.executor), file
        )

    @property
    def auc(self) -> dict[str, float | None]:
        """How well a classifier tells the groups apart: `before`, `after`, and `with_the_rest` of the features.

        Chance is 0.5. None stands where there were too few rows to judge.
        """
        return {name: found and found["auc"] for name, found in self._described["auc"].items()}

    def transform(self, new_rows: Any, **reading: Any) -> pa.Table:
        """Repair other rows in the same way; see `FittedRepair.transform`."""
        return self.fitted.transform(new_rows, **reading)

    def save(self, path: PathOrUrl) -> None:
        """Write the fitted repair, not the rows, to a file for `load_repair`."""
        self.fitted.save(path)

    def _figures(self) -> dict[str, Any]:
        return deepcopy(self._described)

    def _summarise(self) -> Summary:
        result = self._described
        auc = result["auc"]
        facts = {"Repaired": listed([each["name"] for each in result["columns"]])}
        if result["not_repaired"]:
            facts["Not repaired"] = listed([each["name"] for each in result["not_repaired"]])
        if count := result["rule_count"]:
            first = [each["rule"] for each in result["rules"][:3]]
            more = f"; and {count - len(first):,} more" * (count > len(first))
            facts["Rules kept"] = "; ".join(shorten(each, 60, placeholder=" ...") for each in first) + more
        facts["Mean move of a row"] = f"{result['distance']:.3g} standard deviations"
        if auc["after"]:
            facts["Classifier's AUC"] = (
                f"{auc['before']['auc']:.3f} before, {auc['after']['auc']:.3f} after; 0.5 is chance"
            )
        return Summary(headline(result), facts)

    def _listings(self) -> Sequence[Listing]:
        moves = [(each["name"], f"{each['typical_move']:.3g}") for each in self._described["columns"]]
        reasons = [(each["name"], each["reason"]) for each in self._described["not_repaired"]]
        return [(("Column", "Typical move"), moves), (("Not repaired", "Reason"), reasons)]


def describe(given: Any, selection: Selection, fit: Fit, found: Measured) -> dict[str, Any]:
    present = np.flatnonzero(found.counts).tolist()
    groups, moves = fit.repairer.groups, found.moves
    verdicts = found.verdicts._asdict()

    def means(sums: np.ndarray, k: int) -> list[float | None]:
        centre = fit.centres[k]
        return [
            float(centre + sums[g, k] / moves.counts[g, k]) if moves.counts[g, k] else None for g in present
        ]

    columns = [
        {
            "name": name,
            "typical_move": float(size := moves.sizes[:, k].sum() / max(1, moves.counts[:, k].sum())),
            "typical_move_scaled": float(size / fit.scales[k]),
            "means_before": means(moves.before, k),
            "means_after": means(moves.after, k),
            **_possible_values(domain),
        }
        for k, (name, domain) in enumerate(fit.repairer.domains.items())
    ]
    return {
        "repaired": True,
        "amount": fit.repairer.amount,
        "map": "sampled" if fit.is_sampled else "smooth",
        "sensitive": groups.columns,
        "distance": float(moves.distances.sum() / found.counts.sum()),
        "auc": {name: (most := most_telling(each)) and most._asdict() for name, each in verdicts.items()},
        "groups": [
            {
                "name": groups.names[g],
                "rows": int(found.counts[g]),
                "distance": float(moves.distances[g] / found.counts[g]),
                "auc": {name: each[g]._asdict() if g in each else None for name, each in verdicts.items()},
            }
            for g in present
        ],
        "columns": sorted(columns, key=lambda each: -each["typical_move_scaled"]),
        "rule_count": len(fit.rules),
        "rules": [
            {"kind": kind, "rule": text, "columns": list(names), "exceptions": exceptions}
            for kind, text, names, exceptions, _ in fit.rules[:_MOST_RULES_LISTED]
        ],
        "not_repaired": [each._asdict() for each in fit.unrepaired],
        "dropped": [column.name for column in selection.table.columns if column.unread],
        "input": describe_input(given, selection),
    }


def _possible_values(domain: Domain) -> dict[str, Any]:
    return {
        "values": None if domain.listed is None else domain.listed.tolist(),
        "step": domain.step / domain.denominator or None,
    }


def _tells(separation: dict[str, float] | None) -> bool:
    return bool(
        separation
        and separation["auc"] > max(_TELLING_AUC, 0.5 + _STANDARD_ERRORS * separation["standard_error"])
    )


def cautions(result: dict[str, Any]) -> list[str]:
    found = []
    auc = result["auc"]
    others = [each["name"] for each in result["not_repaired"] if each["is_feature"]]
    if result["amount"] == 1 and _tells(auc["after"]):
        repaired = {each["name"] for each in result["columns"]}
        ties = dict.fromkeys(
            name for rule in result["rules"] for name in rule["columns"] if name not in repaired
        )
        found.append(
            f"The repaired columns still show the group, at an AUC of {auc['after']['auc']:.2f}. Missing values, "
            "which stay missing, or a fine pattern between columns can do that."
            + " So can new rows that differ from those that the repair was fitted on." * result["applied"]
            + (f" So can the rules that tie them to {listed(list(ties))}, which stay." if ties else "")
        )
    if (
        result["map"] == "sampled"
        and not result["applied"]
        and auc["after"]
        and auc["after"]["auc"] < _OVERFITTED
    ):
        found.append(
            f"An AUC as low as {auc['after']['auc']:.2f} means that the map has fitted this table's chance patterns. "
            "On new rows it will hide the group less well; measure that with `apply`."
        )
    if others and _tells(auc["with_the_rest"]):
        found.append(
            f"These columns cannot be repaired: {listed(others)}. With them a classifier still tells the groups "
            f"apart, at an AUC of {auc['with_the_rest']['auc']:.2f}."
        )
    small = [each["name"] for each in result["groups"] if not each["auc"]["after"]]
    # A saved repair was judged when it was fitted, however few rows it is now applied to.
    if small and not result["applied"]:
        found.append(f"These groups have too few rows to judge their repair: {listed(small)}.")
    if result["dropped"]:
        found.append(
            f"These columns could not be read, and are not in the repaired table: {listed(result['dropped'])}."
        )
    return found


def headline(result: dict[str, Any]) -> str:
    count = len(result["columns"])
    how = "Repaired" if result["amount"] == 1 else f"Repaired {100 * result['amount']:g}% of the way:"
    return f"{how} {count:,} column{'s' * (count > 1)} by {' and '.join(result['sensitive'])}"
