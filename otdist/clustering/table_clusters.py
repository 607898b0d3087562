"""The result of `cluster_table`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ..jobs.describing import describe_columns, describe_input
from ..jobs.result import JobResult, Listing, Summary
from ..rows.row_array import RowArray
from ..tables.names import listed
from ..tables.surveys import Survey
from .traits import ClusterMeans, Trait, cluster_traits


@dataclass(frozen=True, eq=False, repr=False)
class TableClusters(JobResult):
    """A cluster for each row of a table, and what each cluster is like."""

    job: ClassVar[str] = "cluster"
    labels: RowArray
    """Each row's cluster, counted from 0. A row that fails `where` has -1."""
    inertia: float
    """The sum over the rows of the squared distance to their centroids, as they are encoded."""
    converged: bool
    epsilon: float
    steps: int
    _given: Any
    _survey: Survey
    _means: ClusterMeans
    _own_units: bool

    def __repr__(self) -> str:
        return f"TableClusters({self.headline}, inertia={self.inertia:.6g}, converged={self.converged})"

    @property
    def sizes(self) -> np.ndarray:
        """The rows in each cluster."""
        return self._means.sizes

    @cached_property
    def centroids(self) -> pa.Table:
        """A row for each cluster, with each number's mean in its own units, and each level's share."""
        return self._means.table()

    @cached_property
    def traits(self) -> list[list[Trait]]:
        """For each cluster, up to five columns whose means lie furthest from those of all the rows."""
        return cluster_traits(self._means, self._survey.profile)

    @property
    def headline(self) -> str:
        """The number of clusters and their sizes, in words."""
        sizes = self.sizes.tolist()
        extremes = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        return f"{len(sizes):,} cluster{'s' * (len(sizes) > 1)} of {extremes} row{'s' * (max(sizes) > 1)}"

    def _figures(self) -> dict[str, Any]:
        return {
            "inertia": self.inertia,
            "converged": self.converged,
            "epsilon": self.epsilon,
            "steps": self.steps,
            "clusters": [
                {"cluster": at, "rows": int(self.sizes[at]), "traits": [each._asdict() for each in traits]}
                for at, traits in enumerate(self.traits)
            ],
            "input": describe_input(self._given, self._survey.selection),
            "encoding": describe_columns(self._survey.encoding) | {"scaled": not self._own_units},
        }

    def _summarise(self) -> Summary:
        encoding = self._survey.encoding
        units = "in their own units" if self._own_units else "scaled by their spread (see `own_units`)"
        facts = {
            "Inertia": f"{self.inertia:.6g} after {self.steps:,} steps",
            "Columns": f"{len(encoding.features):,}, with numbers {units}",
        }
        if unasked := [name for name, reason in encoding.left_out.items() if "named in" not in reason]:
            facts["Left out"] = f"{listed(unasked)} (the report says why)"
        return Summary(self.headline, facts)

    def _listings(self) -> Sequence[Listing]:
        rows = [
            (at, f"{self.sizes[at]:,}", ", ".join(f"{each.name} ({each.deviations:+.1f})" for each in traits))
            for at, traits in enumerate(self.traits)
        ]
        return [(("Cluster", "Rows", "Traits, in standard deviations"), rows)]
