"""One module a job: its settings and its stages."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..runtime.run import Job

# Each name is a module here with a `JOB`, and becomes a command and a flow. The descriptions are kept apart
# from the modules so that listing the commands loads none of them.
JOBS = {
    "ingest": "Read tables into a checksummed Zarr store.",
    "sample": "Draw a deliberately biased sample that meets fairness quotas, or with --honest a uniform one.",
    "fingerprint": "Print the SHA-256 that commits an owner to a population, ahead of an honest sample.",
    "verify": "Check that a file holds the honest sample that a population and a seed fix.",
    "audit": "Test whether a sample was rigged, and say how much one could hide.",
    "repair": "Move each sensitive group's numbers toward the others', and label the table as repaired.",
    "distance": "Measure how far a table has moved from a reference, and say what moved.",
    "monitor": "Watch a table over time, and raise an alarm when a period is unusual for it.",
    "sinkhorn": "Find the entropic transport plan between two tables, and show where the mass moves.",
    "match": "Pair the rows of two tables of any size, so that partners lie close.",
    "recolour": "Give one picture the colours of another.",
    "cluster": "Split a table's rows into clusters of equal size, and say what distinguishes each.",
    "neighbours": "Find the nearest documents by the Word Mover's Distance, and classify by them.",
    "demo": "Rig a sample of millions of invented rows, watch an invented table, and leave tables to try.",
    "benchmark": "Measure speed, accuracy and memory beside other solvers.",
    "reproduce": "Run the experiments of the FastSBS paper, with otdist's solver beside the published ones.",
}


def load(name: str) -> "Job":
    return import_module(f"{__name__}.{name}").JOB
