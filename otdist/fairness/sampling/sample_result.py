"""What the results of a biased and an honest sample share."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from ...jobs.result import JobResult, Listing
from ..headline_gaps import gap_title, why_no_gap


@dataclass(frozen=True, eq=False, repr=False)
class Sample(JobResult):
    job: ClassVar[str] = "sample"
    biased: ClassVar[bool]
    notice: ClassVar[str]
    """How the rows were chosen, in words to show beside them."""
    rows: pa.Table
    """`otdist_row`, counted from 0 before `where`; `otdist_notice`; and then the table's own columns and values."""
    tables: tuple[str, ...]
    """The paths that it was drawn from, without credentials. A frame has none."""
    _record: dict[str, Any]
    """The keys of result.json that depend on the kind of sample."""
    _min_group: int

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._summarise().title.removeprefix('Drew ')})"

    @property
    def parity_gap(self) -> dict[str, float] | None:
        """The highest positive rate of any group less the lowest, "before" and "after" the draw."""
        return self._record.get("parity_gap")

    def _figures(self) -> dict[str, Any]:
        return {
            "biased": self.biased,
            "notice": self.notice,
            "size": len(self.rows),
            "row_column": self.rows.column_names[0],
            **self._record,
            "input": self._record["input"] | {"tables": list(self.tables)},
        }

    def _title(self, kind: str) -> str:
        return f"Drew {kind} sample: {len(self.rows):,} of {self._record['input']['selected_rows']:,} rows"

    def _gap_facts(self) -> dict[str, str]:
        if not (fair := self._record.get("fairness")):
            return {}
        large = fair["large_groups"]
        groups = sum(each["population"] > 0 for each in fair["groups"])
        return {
            gap_title(name, len(large["names"]), groups): (
                f"{large['baseline'][name]:.1%} in the population, {gap:.1%} in the sample"
            )
            for name, gap in large["sample"].items()
        } or {"Parity gap": why_no_gap(self._min_group)}

    def _listings(self) -> list[Listing]:
        if not (fair := self._record.get("fairness")):
            return []
        rates = fair["rates"]["positive_rate"]
        lines = [
            (group["name"], f"{group['sample']:,}", f"{before:.1%}", "" if after is None else f"{after:.1%}")
            for group, before, after in zip(
                fair["groups"], rates["before"]["by_group"], rates["after"]["by_group"], strict=True
            )
            if before is not None
        ]
        return [(("Group", "Rows", "Positive in the population", "In the sample"), lines)]
