"""A fitted repair, as users keep it and apply it to new rows."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.fold import Rows, run
from ...files.location import Location, PathOrUrl
from ...files.location import reading as reading_file
from ...jobs.reading import read_options, read_table
from ...jobs.run import running
from ...randomness import row_key
from ...tables.names import listed
from ...tables.selection.groups import _MISSING, Groups
from ...tables.selection.rows import Selection
from ...tables.table import Table
from ...tables.values import as_words, codes_of, column_of, holds
from .fitting import JUDGED_ROWS, Fit, Judged, count_groups, subsampling_groups
from .saving import fit_from_bytes, fit_to_bytes
from .writing import repaired_batches


@dataclass(frozen=True, eq=False, repr=False)
class FittedRepair:
    """What `repair` learnt from a table, to repair other rows in the same way. `load_repair` returns one."""

    _fit: Fit
    _sources: Sequence[Location]
    """The files that it came from, which limit who may read a saved copy."""

    def __repr__(self) -> str:
        return f"FittedRepair(sensitive={self.sensitive}, amount={self.amount:g}, columns=[{listed(self.columns)}])"

    @property
    def sensitive(self) -> list[str]:
        """The columns that make the groups."""
        return self._fit.repairer.groups.columns

    @property
    def columns(self) -> list[str]:
        """The columns that it repairs."""
        return list(self._fit.repairer.domains)

    @property
    def amount(self) -> float:
        """How far it moves rows, from 0 to 1."""
        return self._fit.repairer.amount

    def transform(self, new_rows: Any, **reading: Any) -> pa.Table:
        """Repair any table that has the `sensitive` columns and the repaired `columns`.

        The result is in memory, and has an `otdist_notice`. For more rows than fit, use `repair(table, apply=...)`.
        `reading` takes the fields of `ReadOptions`. A missing column or an unseen group raises an `InputError`.
        """
        with running(None) as job:
            table = job.stage(
                read_table, new_rows, read_options(reading), job, partial(require_names, self._fit)
            )
            if not table.rows:
                raise InputError("The table has no rows")
            fit, selection = fit_for(self._fit, table), Selection.whole(table)
            _count_known_groups(selection, fit, job.executor)
            return pa.concat_tables(repaired_batches(selection, fit.repairer))

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return fit_to_bytes(self._fit)

    def save(self, path: PathOrUrl) -> None:
        """Write a file for `load_repair`. It holds values of the table, so it is no more readable than that was."""
        file = Location.of(path)
        if file.fs.isdir(file.path):
            raise InputError(f"{file} is a folder; give the name of a file, such as repair.otdist")
        if any(each.holds(file) for each in self._sources) and not _is_a_repair(file):
            raise InputError(f"{file} is part of the table that was repaired; choose another place")
        folder, name = posixpath.split(file.path)
        file.at(folder).for_rows_of(self._sources).write_whole(name, self.to_bytes())


def load_repair(path: PathOrUrl) -> FittedRepair:
    """Open a repair that `save` or `otdist repair` wrote. Its checksum is verified, and nothing in it is run.

    Args:
        path: A path or URL, such as "run/repair.otdist".

    Returns:
        The repair, ready to `transform` new rows.

    Examples:
        >>> from otdist import repair
        >>> staff = {"sex": ["F", "M"] * 50, "pay": [10 + k // 2 + 20 * (k % 2) for k in range(100)]}
        >>> repair(staff, sensitive="sex").save("repair.otdist")
        >>> load_repair("repair.otdist")
        FittedRepair(sensitive=['sex'], amount=1, columns=['pay'])
    """
    file = Location.of(path)
    with reading_file(file, ValueError, IsADirectoryError, NotADirectoryError):
        return FittedRepair(fit_from_bytes(file.fs.cat_file(file.path)), [file])


def _is_a_repair(file: Location) -> bool:
    try:
        return bool(load_repair(file.url))
    except InputError:
        return False


def require_names(fit: Fit, columns: Sequence[str]) -> None:
    needed = [*fit.repairer.groups.columns, *fit.repairer.domains]
    if lacking := [name for name in needed if name not in columns]:
        raise InputError(
            f"The new rows lack {listed(lacking)}, which the repair needs. They have {listed(columns)}"
        )


def fit_for(fit: Fit, table: Table) -> Fit:
    """The fit for new rows. These often lack the outcome, so rules that name a column which they lack are dropped."""
    columns = {column.name: column for column in table.columns}
    numeric = {name for name, each in columns.items() if each.kind in ("number", "empty") and not each.unread}
    expected = {part.name: holds(part.kind) for part in fit.repairer.groups.parts}
    for name in (*expected, *fit.repairer.domains):
        found, wanted = columns[name].unread or holds(columns[name].kind), expected.get(name, "numbers")
        # Words such as "1" and "2" are numbers in a file that cannot declare a category.
        if found != wanted and (name not in numeric or wanted == "dates"):
            raise InputError(
                f"Column {name!r} holds {found} in the new rows, but the repair was fitted on {wanted}"
            )
    return fit._replace(
        repairer=replace(fit.repairer, rules=fit.repairer.rules.among(numeric)),
        rules=[rule for rule in fit.rules if numeric.issuperset(rule.columns)],
        unrepaired=[each for each in fit.unrepaired if each.name in columns],
    )


def survey_new_rows(selection: Selection, fit: Fit, executor: Executor) -> Judged:
    """Check their groups, and draw the rows on which their repair is judged."""
    repairer, counts = fit.repairer, _count_known_groups(selection, fit, executor)
    key, names = row_key(repairer.seed, "repair's judged rows"), repairer.reads
    fold = subsampling_groups(selection, repairer.groups, counts, JUDGED_ROWS, key, names, len(names))
    (judged,) = run(Rows(executor, selection.columns(repairer.groups.columns)), fold)
    return Judged(counts, judged.values[0], None)


def _count_known_groups(selection: Selection, fit: Fit, executor: Executor) -> np.ndarray:
    groups = fit.repairer.groups
    return count_groups(selection, groups, partial(_known_groups, groups, fit.counts), executor)


def _known_groups(groups: Groups, counts: np.ndarray, batch: pa.RecordBatch) -> np.ndarray:
    """Each row's group, which must have had rows in the fitted table: no other has a map."""

    def refuse(group: str) -> InputError:
        known = listed([groups.names[each] for each in np.flatnonzero(counts)])
        return InputError(
            f"The new rows have the group {group}, which the repair was not fitted on. It knows {known}"
        )

    for part in groups.parts:
        array = column_of(batch, part.name, part.kind)
        known = [value for value in part.values if value != _MISSING]
        codes = codes_of(array, known)
        is_new = codes == len(known) if len(known) < len(part.values) else codes >= len(known)
        if is_new.any():
            value = as_words(array.take([int(is_new.argmax())]))[0].as_py()
            raise refuse(repr(f"{part.name}={_MISSING if value is None else value}"))
    found = groups.of(batch)
    if len(unseen := found[counts[found] == 0]):
        raise refuse(repr(groups.names[unseen[0]]))
    return found
