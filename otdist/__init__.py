"""Optimal transport on tables larger than one machine's memory.

The names here are the public interface. Each loads its module on first use, which keeps this import quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .build import VERSION
from .errors import ConvergenceWarning, InputError, StoreError

if TYPE_CHECKING:
    from .applications.clustering.kmeans import sinkhorn_kmeans as sinkhorn_kmeans
    from .applications.clustering.optional import SinkhornKMeans as SinkhornKMeans
    from .applications.clustering.result import Clustering as Clustering
    from .applications.colours import Recoloured as Recoloured
    from .applications.colours import recolour as recolour
    from .applications.documents import Neighbours as Neighbours
    from .applications.documents import nearest_documents as nearest_documents
    from .applications.documents import word_movers_distance as word_movers_distance
    from .applications.permutations import gumbel_sinkhorn as gumbel_sinkhorn
    from .applications.permutations import matching as matching
    from .applications.permutations import sinkhorn_operator as sinkhorn_operator
    from .applications.vectors import load_vectors as load_vectors
    from .applications.words import split_words as split_words
    from .auditing.audit import audit as audit
    from .auditing.examination import AuditResult as AuditResult
    from .data.ingest import ingest as ingest
    from .data.read_options import ReadOptions as ReadOptions
    from .data.rows import RowArray as RowArray
    from .data.store import open_store as open_store
    from .sampling.exact import exact_sbs as exact_sbs
    from .sampling.fast import case_control as case_control
    from .sampling.fast import fast_sbs as fast_sbs
    from .sampling.honest import honest_rows as honest_rows
    from .sampling.result import SamplingResult as SamplingResult
    from .slicing.distances import potentials_1d as potentials_1d
    from .slicing.distances import projected_wasserstein as projected_wasserstein
    from .slicing.distances import sliced_wasserstein as sliced_wasserstein
    from .slicing.distances import wasserstein_1d as wasserstein_1d
    from .slicing.result import Potentials as Potentials
    from .slicing.result import SlicedDistance as SlicedDistance
    from .slicing.result import Subgradient as Subgradient
    from .slicing.subgradients import sliced_subgradient as sliced_subgradient
    from .slicing.subgradients import tree_sliced_subgradient as tree_sliced_subgradient
    from .slicing.tree_distances import tree_sliced_wasserstein as tree_sliced_wasserstein
    from .transport.approximate import approximate_ot as approximate_ot
    from .transport.batches import sinkhorn_batch as sinkhorn_batch
    from .transport.batches import solve_batch as solve_batch
    from .transport.minibatch import sinkhorn_minibatch as sinkhorn_minibatch
    from .transport.result import BatchResult as BatchResult
    from .transport.result import CertifiedResult as CertifiedResult
    from .transport.result import Divergence as Divergence
    from .transport.result import MinibatchResult as MinibatchResult
    from .transport.result import TransportResult as TransportResult
    from .transport.rounding import round_plan as round_plan
    from .transport.sinkhorn import sinkhorn as sinkhorn
    from .transport.sinkhorn import sinkhorn_divergence as sinkhorn_divergence
    from .transport.solvers import solve as solve

__version__ = VERSION

_MODULES = {
    "applications.clustering.kmeans": ["sinkhorn_kmeans"],
    "applications.clustering.optional": ["SinkhornKMeans"],
    "applications.clustering.result": ["Clustering"],
    "applications.colours": ["Recoloured", "recolour"],
    "applications.documents": ["Neighbours", "nearest_documents", "word_movers_distance"],
    "applications.permutations": ["gumbel_sinkhorn", "matching", "sinkhorn_operator"],
    "applications.vectors": ["load_vectors"],
    "applications.words": ["split_words"],
    "auditing.audit": ["audit"],
    "auditing.examination": ["AuditResult"],
    "data.ingest": ["ingest"],
    "data.read_options": ["ReadOptions"],
    "data.rows": ["RowArray"],
    "data.store": ["open_store"],
    "sampling.exact": ["exact_sbs"],
    "sampling.fast": ["case_control", "fast_sbs"],
    "sampling.honest": ["honest_rows"],
    "sampling.result": ["SamplingResult"],
    "slicing.distances": ["potentials_1d", "projected_wasserstein", "sliced_wasserstein", "wasserstein_1d"],
    "slicing.result": ["Potentials", "SlicedDistance", "Subgradient"],
    "slicing.subgradients": ["sliced_subgradient", "tree_sliced_subgradient"],
    "slicing.tree_distances": ["tree_sliced_wasserstein"],
    "transport.approximate": ["approximate_ot"],
    "transport.batches": ["sinkhorn_batch", "solve_batch"],
    "transport.minibatch": ["sinkhorn_minibatch"],
    "transport.result": [
        "BatchResult",
        "CertifiedResult",
        "Divergence",
        "MinibatchResult",
        "TransportResult",
    ],
    "transport.rounding": ["round_plan"],
    "transport.sinkhorn": ["sinkhorn", "sinkhorn_divergence"],
    "transport.solvers": ["solve"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["ConvergenceWarning", "InputError", "StoreError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'otdist' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
