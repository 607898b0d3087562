from .batches.result import MinibatchResult as MinibatchResult
from .geometry import Geometry as Geometry
from .matrix.simplex import network_simplex as network_simplex
from .plan.result import TransportResult as TransportResult
from .sinkhorn.problem import MAX_COLUMNS as MAX_COLUMNS
